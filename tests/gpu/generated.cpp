// The kernels that NVRTC compiles.
#include "gpu/gpu.hpp"
#include "support/op_table.hpp"

#include <cstdlib>

using namespace testing;

// The dtype of each kind is a different one from op to op.
TEST_CASE("each op's kernels match the scalar oracle, forward and backward") {
  std::size_t turn = 0;
  for (const OpRow& row : op_table()) {
    const ops::Entry& entry = *ops::find(row.name);
    for (const DTypeSet kind :
         {dtypes::integer | DTypeSet{boolean}, dtypes::floating, dtypes::complex}) {
      std::vector<DType> choices;
      std::copy_if(entry.dtypes.begin(), entry.dtypes.end(), std::back_inserter(choices),
                   [&](DType dtype) { return kind.contains(dtype); });
      if (choices.empty()) continue;
      const DType dtype = choices[++turn % choices.size()];
      const Tensors inputs = samples(row, dtype, device);
      inputs.back().requires_grad_(entry.has_gradient && is_floating_point(dtype));
      const Tensor out = ops::call(row.name, inputs);
      CHECK(oracle_mismatch(row, inputs, out) == no_problem);
      if (out.requires_grad()) out.backward(out.detach());
    }
  }
}

TEST_CASE("kernels take any layout, sum, and report faults") {
  manual_seed(0);
  const auto formula = [](auto x, auto y) { return where(x < y, x * 0.25, y + 3); };
  for (const Shape& other : {Shape{6, 16}, Shape{16}, Shape{6, 1}, Shape{}, Shape{2, 1, 16}}) {
    const Tensor x = randn({6, 16});
    const Tensor y = randn(other);
    for (const Layout layout : every_layout)
      CHECK_SAME_BITS(fuse(formula)(laid_out(x.to(device), layout), y.to(device)), formula(x, y));
  }
  const auto loss = value_and_grad([&](auto x, auto y) { return mean(formula(x, y)); });
  const Tensor x = randn({1003});
  const ValueAndGrad expected = loss(x, tensor(0.5));
  const ValueAndGrad actual = loss(x.to(device), make(0.5, float32));
  CHECK_CLOSE(actual.value, expected.value, 1e-6);
  for (const int i : {0, 1}) CHECK_CLOSE(actual.grads[i], expected.grads[i], 1e-6);
  CHECK_CLOSE(fuse([](auto v) { return sum(v > 0); })(x.to(device)), (x > 0).sum());
  CHECK_CLOSE(fuse([](auto v) { return mean(v); })(full({77}, 3, on(bfloat16))), Values{3});
  CHECK_FAILS(make({1}, int16) % 0, "division by zero");
  CHECK_FAILS(maximum(make({1}, int8), 200), "out of range");
}

TEST_CASE("elements that lie more than 2^31 apart are reached") {
  const std::int64_t far = (std::int64_t{1} << 31) + 64;
  const Tensor memory = empty({far + 64}, on(uint8));
  const Tensor expected = arange(64).to(uint8).reshape({2, 32});
  for (const std::int64_t row : {0, 1})
    memory.slice(0, row * far, row * far + 32).copy_(expected[row]);
  // The first half of each is packed, and the two halves are far apart.
  const Tensor rows = memory.reshape({-1, 32}).slice(0, 0, far / 32 + 1, far / 32);
  const auto formula = [](auto x) { return where(x > 9, x * 0.5, -1); };
  CHECK_SAME_BITS(fuse(formula)(rows), formula(expected));
  CHECK_SAME_BITS(fuse(formula)(rows.slice(1, 1, 32, 3)), formula(expected.slice(1, 1, 32, 3)));
  CHECK_SAME_BITS(rows.t()[5].to(float64), expected.t()[5].to(float64));
  CHECK_CLOSE(fuse([](auto x) { return sum(x); })(rows), expected.sum());
  CHECK_SAME_BITS(rows.add_(1), expected + 1);
}

TEST_CASE("hypot is finite up to the largest number") {
  for (const DType dtype : {float32, float64}) {
    const double top =
        dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    const Tensor a = make({top, -top, 1.0, top * 0.599, top, inf}, dtype);
    const Tensor b = make({1.0, 0.0, top, top * 0.8, top, not_a_number}, dtype);
    const Values expected{top, top, top, top * std::hypot(0.599, 0.8), inf, inf};
    CHECK_CLOSE(hypot(a, b), expected, dtype == float32 ? 3e-7 : 1e-15);
  }
}

TEST_CASE("a kernel's source has no includes, sizes or scalar values") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const char* usual = std::getenv("SPOOL_CACHE_DIR");
  const std::string restored = usual != nullptr ? usual : "";
  const auto compiled_after = [&](std::int64_t size, double factor) {
    const Tensor x = ones({size}, on(float32));
    synchronize(device);
    setenv("SPOOL_CACHE_DIR", (folder / "").c_str(), 1);
    const Tensor total = fuse([&](auto v) { return sum(v * factor - v); })(x);
    synchronize(device);
    setenv("SPOOL_CACHE_DIR", restored.c_str(), 1);
    return std::vector<fs::path>(fs::directory_iterator(folder / ""), {});
  };
  const std::vector<fs::path> files = compiled_after(8, 0.5);
  REQUIRE(files.size() == 1);
  CHECK(compiled_after(1001, 7.25) == files);
  CHECK(read_file(files[0]).find("spool_kernel(const Arguments") != std::string::npos);
  CHECK(read_file(files[0]).find("#include") == std::string::npos);
}

TEST_CASE("the code of a kernel that the cache has dropped is unloaded, unless a graph runs it") {
  if (!is_emulated()) return;
  const auto chain = [](const Tensor& x, int length, int unused) {
    return fuse([=](auto v) {
      for (int i = 0; i < unused; ++i) std::ignore = -v;  // They fill the cache, and cost no code.
      for (int i = 0; i < length; ++i) v = v + 1;
      return v;
    })(x);
  };
  const auto step = capture([&](const Tensor& x) { return chain(x, 3, 0); });
  for (int i = 0; i < 2; ++i) step(make(0));
  const std::int64_t loaded = emulator_count("libraries loaded");
  const std::int64_t unloaded = emulator_count("libraries unloaded");
  Tensor total = make(0);
  for (int i = 0; i < loaded + 200; ++i) total = chain(total, 1, 2000 + i);
  CHECK(emulator_count("libraries unloaded") > unloaded);
  CHECK_CLOSE(total, Values{loaded + 200.0});
  CHECK_CLOSE(step(make(1)), Values{4});
}
