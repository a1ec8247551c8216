// What other programs write and Spool has no dtype for, and names that must not be mistaken.
#include "catch.hpp"
#include "io/packing.hpp"
#include "support/testing.hpp"

#include <numeric>

using namespace testing;
using namespace std::string_literals;

namespace {

Tensor from_npy(const std::string& descr, const std::string& shape, const std::string& data,
                bool fortran = false) {
  const TemporaryFolder folder;
  return load_tensor(folder.write("a.npy", npy_file(npy_dict(descr, shape, fortran), data)));
}

Tensor from_safetensors(const std::string& dtype, std::size_t count, const std::string& data) {
  const TemporaryFolder folder;
  const std::string header = text(R"({"x":{"dtype":")", dtype, R"(","shape":[)", count,
                                  R"(],"data_offsets":[0,)", data.size(), "]}}");
  return load(folder.write("a.safetensors", safetensors_file(header, data))).at("x");
}

const std::string seven = npy_file(npy_dict("|u1", "()"), "\7");
const std::vector<std::pair<std::string, std::string>> mixed_members{
    {"format.npy", npy_file(npy_dict("|S3", "()"), "csr")},
    {"weight.npy", seven},
    {"objects.npy", npy_file(npy_dict("|O", "(1,)"), "\x80\4")},
    {"table.npy",
     npy_file("{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': ()}", "1234")},
    {"notes.json", R"({"epoch": 3})"},
    {"empty", ""}};

}  // namespace

TEST_CASE("unsigned integers are widened") {
  const std::vector<std::tuple<std::string, std::string, std::string, Tensor>> cases{
      {"<u2", "U16", bytes_of<std::uint16_t>({7, 50256}), tensor({7, 50256}, {int32})},
      {"<u4", "U32", bytes_of<std::uint32_t>({7, 4000000000}), tensor({7L, 4000000000})},
      {"<u8", "U64", bytes_of<std::uint64_t>({7, INT64_MAX}), tensor({7L, INT64_MAX})}};
  for (const auto& [descr, name, data, expected] : cases) {
    CHECK_SAME_BITS(from_npy(descr, "(2,)", data), expected);
    CHECK_SAME_BITS(from_safetensors(name, 2, data), expected);
  }
  CHECK_CLOSE(from_npy(">u2", "(2, 2)", "\0\1\0\2\xFF\xFE\1\0"s, true), {1, 65534, 2, 256});
  const std::string too_large = bytes_of<std::uint64_t>({1, UINT64_MAX});
  CHECK_FAILS(from_npy("<u8", "(2,)", too_large), "a.npy", "uint64");
  CHECK_FAILS(from_safetensors("U64", 2, too_large), "a.safetensors", "\"x\"", "uint64");
}

TEST_CASE("every code of the small floats is widened") {
  struct Kind {
    std::string name;
    int fraction_bits, bias;
    std::map<int, double> special;
  };
  std::string codes(256, '\0');
  std::iota(codes.begin(), codes.end(), '\0');
  const double nan = not_a_number;
  const std::map<int, double> ieee{{124, inf},  {125, nan}, {126, nan}, {127, nan},
                                   {252, -inf}, {253, nan}, {254, nan}, {255, nan}};
  for (const Kind& kind :
       {Kind{"F8_E4M3", 3, 7, {{127, nan}, {255, nan}}}, Kind{"F8_E4M3FNUZ", 3, 8, {{128, nan}}},
        Kind{"F8_E5M2", 2, 15, ieee}, Kind{"F8_E5M2FNUZ", 2, 16, {{128, nan}}}}) {
    Values expected;
    for (int code = 0; code < 256; ++code) {
      const int exponent = code % 128 >> kind.fraction_bits;
      const double fraction = std::ldexp(code % (1 << kind.fraction_bits), -kind.fraction_bits);
      const double size = std::ldexp(fraction + (exponent > 0), std::max(exponent, 1) - kind.bias);
      expected.push_back(kind.special.contains(code) ? kind.special.at(code)
                         : code < 128                ? size
                                                     : -size);
    }
    CAPTURE(kind.name);
    CHECK_CLOSE(from_safetensors(kind.name, 256, codes), expected);
  }
  CHECK_CLOSE(from_safetensors("F8_E8M0", 4, "\0\x7F\xFE\xFF"s), {0x1p-127, 1, 0x1p127, nan});
  CHECK_CLOSE(from_safetensors("F4", 4, "\x71\x3A"), {0.5, 6, -1, 1.5});
  CHECK_FAILS(from_safetensors("F4", 3, "\x71\x3A"), "inconsistent");
}

TEST_CASE("a .npz file gives its numbers, whatever lies beside them") {
  const TemporaryFolder folder;
  for (const bool deflate : {false, true}) {
    const std::string path = folder.write("a.npz", zip_file(mixed_members, {.deflate = deflate}));
    const TensorMap tensors = load(path);
    CHECK((tensors.size() == 1 && tensors.at("weight").item<int>() == 7));
    CHECK(load_only(path, {"weight"}).size() == 1);
    CHECK_FAILS(load_only(path, {"weight", "format"}), "format", "|S3");
    CHECK_FAILS(load_only(path, {"objects"}), "objects", "pickle");
    CHECK_FAILS(load_only(path, {"notes.json"}), "notes.json", "is not");
    CHECK_FAILS(load_only(path, {"absent"}), "no tensor named \"absent\"");
  }
}

TEST_CASE("load_only picks tensors from a safetensors file") {
  const TemporaryFolder folder;
  save(folder / "a.safetensors", {{"a", ones({3})}, {"b", tensor(2.0)}, {"c", tensor(3.0)}});
  const TensorMap some = load_only(folder / "a.safetensors", {"c", "b"});
  CHECK((some.size() == 2 && some.at("b").item<int>() == 2 && some.at("c").item<int>() == 3));
}

TEST_CASE("no flipped bit in a .npz file changes, renames or drops a tensor") {
  const TemporaryFolder folder;
  save(folder / "own.npz", {{"weight", tensor(7, {uint8})}});
  for (const std::string& whole :
       {read_file(folder / "own.npz"), zip_file({mixed_members[0], mixed_members[1]})}) {
    std::string misread;
    for (std::size_t bit = 0; bit < whole.size() * 8; ++bit) {
      std::string bytes = whole;
      bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
      try {
        const TensorMap tensors = load(folder.write("a.npz", bytes));
        if (tensors.size() != 1 || !tensors.contains("weight") ||
            !bitwise_difference(tensors.at("weight"), tensor(7, {uint8})).empty())
          misread += text(' ', bit / 8, '.', bit % 8);
      } catch (const Error&) {  // NOLINT(*-empty-catch): a refusal is right
      }
    }
    CHECK(misread == no_problem);
  }
}

TEST_CASE("names in a .npz file are read as NumPy reads them, and saved only if it can") {
  const TemporaryFolder folder;
  CHECK(load(folder.write("a.npz", zip_file({{"a\1b.npy", seven}}))).contains("a\1b"));
  for (const char* name : {"\xC0\x80", "\xED\xA0\x80", "\xF7\xBF\xBF\xBF"})
    CHECK_FAILS(save(folder / "a.npz", {{name, ones({1})}}), "UTF-8");
  save(folder / "a.npz", {{"x", tensor(1)}, {"x.npy", tensor(2)}});
  CHECK(load(folder / "a.npz").at("x.npy").item<int>() == 2);
  CHECK(load(folder / "a.npz").at("x").item<int>() == 1);
  CHECK(read_file(folder / "a.npz").find("x.npy") == read_file(folder / "a.npz").find("x.npy.npy"));
}

TEST_CASE("a path with a zero byte reaches no file") {
  const TemporaryFolder folder;
  const std::string notes = folder.write("notes", seven);
  const nn::Linear model(1, 1);
  optim::SGD optimizer(model.parameters());
  CHECK_FAILS(save_tensor(notes + "\0.npy"s, ones({1})), "zero byte");
  CHECK_FAILS(save(notes + "\0.npz"s, {}), "zero byte");
  CHECK_FAILS(save(notes + "\0.safetensors"s, {}), "zero byte");
  CHECK_FAILS(save_checkpoint(notes + '\0', model, optimizer), "zero byte");
  CHECK(read_file(notes) == seven);
  CHECK_FAILS(load_tensor(notes + '\0'), "zero byte");
  CHECK_FAILS(load(notes + '\0'), "zero byte");
  CHECK_FAILS(load_checkpoint(notes + '\0', model, optimizer), "zero byte");
}

TEST_CASE("batch norm's weights load without the count of batches") {
  const nn::Sequential net(nn::BatchNorm(2));
  TensorMap state = nn::Sequential(nn::BatchNorm(2)).state_dict();
  state.erase("0.num_batches_tracked");
  state["0.bias"] = ones({2});
  CHECK(net.load_state_dict(state).missing_keys.empty());
  CHECK_CLOSE(net.state_dict().at("0.bias"), {1, 1});
  state.erase("0.running_var");
  CHECK_FAILS(net.load_state_dict(state), "missing keys: 0.running_var");
}

TEST_CASE("from_blob guesses no dtype for a type that has none") {
  struct Point {
    double x, y, z;
  };
  std::array<Point, 2> points{{{1, 2, 3}, {4, 5, 6}}};
  std::array<std::size_t, 2> sizes{7, 8};
  CHECK_FAILS(from_blob(points.data(), {2, 3}), "from_blob", "dtype");
  CHECK_FAILS(from_blob(sizes.data(), {2}), "from_blob", "dtype");
  CHECK_CLOSE(from_blob(points.data(), {2, 3}, {float64}), {1, 2, 3, 4, 5, 6});
  CHECK_CLOSE(from_blob(sizes.data(), {2}, {int64}), {7, 8});

  std::array<std::array<double, 2>, 1> rows{{{1, 2}}};
  float grid[1][2]{{3, 4}};  // NOLINT(*-avoid-c-arrays)
  CHECK_CLOSE(from_blob(rows.data(), {2}), {1, 2});
  CHECK_CLOSE(from_blob(grid, {2}), {3, 4});
  CHECK_CLOSE(from_blob(static_cast<void*>(grid), {2}), {3, 4});
}
