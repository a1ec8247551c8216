// What Spool saves, it loads.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace std::string_literals;

TEST_CASE("every dtype, layout and rank comes back from every format that has it") {
  const TemporaryFolder folder;
  manual_seed(1);
  for (const DType dtype : every_dtype) {
    CAPTURE(dtype);
    const Tensor x =
        is_complex(dtype) ? randn({3, 5}, on(dtype)) : randint(0, 4, {3, 5}, on(int64)).to(dtype);
    TensorMap tensors{{"0-d", x[1][2]},
                      {"empty", x.slice(1, 0, 0)},
                      {"transposed", x.t()},
                      {"expanded", x[0].expand({4, 5})},
                      {"a \"quoted\"/näme.npy", x},
                      {"", x[2]}};
    for (const Layout layout : every_layout)
      tensors[std::to_string(static_cast<int>(layout))] = laid_out(x, layout);
    for (const std::string name : {"a.safetensors", "a.npz"}) {
      if (dtype == (name == "a.npz" ? bfloat16 : complex128)) {
        CHECK_FAILS(save(folder / name, tensors), name, std::string(to_string(dtype)));
        continue;
      }
      save(folder / name, tensors);
      const TensorMap back = load(folder / name);
      CHECK(back.size() == tensors.size());
      for (const auto& [key, value] : tensors) CHECK_SAME_BITS(back.at(key), value.to(cpu));
    }
    if (dtype == bfloat16) continue;
    for (const auto& [key, value] : tensors) {
      save_tensor(folder / "a.npy", value);
      CHECK_SAME_BITS(load_tensor(folder / "a.npy"), value.to(cpu));
    }
  }
}

TEST_CASE("a file may hold no tensors, or ones that are on the tape") {
  const TemporaryFolder folder;
  for (const std::string name : {"a.safetensors", "a.npz"}) {
    save(folder / name, {{"x", leaf({1, 2}) * 2}});
    CHECK_CLOSE(load(folder / name).at("x"), {2, 4});
    save(folder / name, {});
    CHECK(load(folder / name).empty());
  }
}

TEST_CASE("what cannot be saved is refused, and leaves no file") {
  const TemporaryFolder folder;
  const Tensor x = make({1});
  for (const std::string name : {"a.safetensors", "a.npz"}) {
    CHECK_FAILS(save(folder / name, {{"lost", Tensor()}}), name, "lost", "undefined");
    CHECK_FAILS(save(folder / name, {{"\xFF", x}}), name, "UTF-8");
    CHECK_FAILS(save(folder / ("absent/" + name), {{"x", x}}), name, "No such file");
  }
  CHECK_FAILS(save(folder / "a.npz", {{"a\0b"s, x}}), "zero byte");
  CHECK_FAILS(save(folder / "a.safetensors", {{"__metadata__", x}}), "__metadata__");
  CHECK_FAILS(save(folder / "a.pt", {{"x", x}}), "a.pt", ".safetensors or .npz");
  CHECK_FAILS(save_tensor(folder / "a.npz", x), ".npy");
  CHECK_FAILS(save_tensor(folder / "a.npy", Tensor()), "undefined");
  CHECK_FAILS(save_tensor(folder / "a.npy", x.to(bfloat16)), "bfloat16", "safetensors");
  CHECK_FAILS(save(folder / "a.npz", {{"gain", x.to(bfloat16)}}), "gain", "bfloat16");
  CHECK(std::filesystem::is_empty(folder / ""));
}
