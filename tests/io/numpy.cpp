// .npy and .npz files as NumPy writes them, and as it does not.
#include "catch.hpp"
#include "io/packing.hpp"
#include "support/testing.hpp"

#include <numeric>

using namespace testing;
using namespace std::string_literals;

namespace {

Tensor loaded(const std::string& content) {
  const TemporaryFolder folder;
  return load_tensor(folder.write("a.npy", content));
}

TensorMap unzipped(const std::string& content) {
  const TemporaryFolder folder;
  return load(folder.write("a.npz", content));
}

const std::string three = npy_file(npy_dict("<i2", "(3,)"), bytes_of<std::int16_t>({1, -2, 3}));

}  // namespace

TEST_CASE("a Fortran-order .npy file loads in row-major order") {
  const Tensor small = loaded(npy_file(npy_dict("|u1", "(2, 3)", true), "\1\4\2\5\3\6"));
  CHECK_SAME_BITS(small, tensor({{1, 2, 3}, {4, 5, 6}}, {.dtype = uint8}));
  CHECK(small.is_contiguous());

  const std::int64_t count = 3 * 700 * 2001;
  std::vector<std::int32_t> payload(count);
  std::iota(payload.begin(), payload.end(), 0);
  const std::string data(reinterpret_cast<const char*>(payload.data()), count * 4);
  reset_peak_memory_stats();
  const std::int64_t before = memory_stats().live_bytes;
  const Tensor large = loaded(npy_file(npy_dict("<i4", "(2001, 700, 3)", true), data));
  CHECK(memory_stats().peak_bytes - before <= count * 4 * 11 / 10);
  CHECK((large == arange(count).reshape({3, 700, 2001}).permute({2, 1, 0})).all().item<bool>());
}

TEST_CASE(".npy headers of every version, byte order and rank load") {
  for (const char version : {'\1', '\2', '\3'}) {
    CHECK_SAME_BITS(loaded(npy_file(npy_dict("<f8", "()"), bytes_of({0.1}), version)),
                    tensor(0.1, {.dtype = float64}));
  }
  CHECK_SAME_BITS(loaded(npy_file(npy_dict("|i1", "(5,)"), "\1\2\3\4\xFF")),
                  tensor({1, 2, 3, 4, -1}, {.dtype = int8}));
  CHECK_CLOSE(loaded(npy_file(npy_dict(">i4", "(2,)"), "\0\0\1\2\xFF\xFF\xFF\xFE"s)), {258, -2});
  CHECK_CLOSE(loaded(npy_file(npy_dict(">f2", "(2, 2)", true), "\x3C\0\x40\0\x42\0\x44\0"s)),
              {1, 3, 2, 4});
  CHECK(loaded(npy_file(npy_dict(">c8", "()"), "\x3F\x80\0\0\xC0\0\0\0"s)).item<Complex>() ==
        Complex(1, -2));
  CHECK(loaded(npy_file(npy_dict("<f4", "(3, 0, 2)", true), "")).shape() == Shape{3, 0, 2});
  CHECK_CLOSE(loaded(npy_file(R"({"shape":(1L,2L),"fortran_order":False,"descr":"u1"})", "\7\11")),
              tensor({{7, 9}}));
  const Tensor flags = loaded(npy_file(npy_dict("|b1", "(4,)"), "\0\1\2\xFF"s));
  CHECK(std::string(static_cast<const char*>(flags.data_ptr()), 4) == "\0\1\1\1"s);
}

TEST_CASE("save_tensor writes what NumPy reads") {
  const TemporaryFolder folder;
  save_tensor(folder / "a.npy", tensor({1, -2, 3}, {.dtype = int16}));
  std::string header = npy_dict("<i2", "(3, )");
  header.resize(117, ' ');
  CHECK(read_file(folder / "a.npy") == npy_file(header, bytes_of<std::int16_t>({1, -2, 3})));
}

TEST_CASE("a bad .npy file is refused by name and cause") {
  for (const std::string descr : {"<u3", "<U3", "<M8[s]", "|V2", "<f16", "<", ""})
    CHECK_FAILS(loaded(npy_file(npy_dict(descr, "()"), "12")), "a.npy", "dtype \"" + descr);
  CHECK_FAILS(loaded(npy_file(npy_dict("|O", "(1,)"), "\x80\4")), "a.npy", "pickle");
  CHECK_FAILS(loaded(npy_file("{'descr': [('x', '<f4')]}", "")), "structured");
  CHECK_FAILS(loaded(npy_file(npy_dict("|u1", "()"), "1", 4)), "version 4.0");
  CHECK_FAILS(loaded(three + "x"), "more data");
  for (const char* shape : {"(-1,)", "(1.5,)", "(99999999999999999999,)", "1", "(1 1)", "((1,),)"})
    CHECK_FAILS(loaded(npy_file(npy_dict("|u1", shape), "1")), "a.npy", "damaged header");
  for (const char* header : {"{}", "{'descr': 'u1", "{'shape': (), 'shape': (), 'descr': 'u1'}"})
    CHECK_FAILS(loaded(npy_file(header, "1")), "damaged header");
  CHECK_FAILS(loaded(npy_file(npy_dict("|u1", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "1")),
              "a.npy", "16 dimensions");
  CHECK_FAILS(loaded(npy_file(npy_dict("<f8", "(4294967296, 4294967296)"), "")), "truncated");
  CHECK_FAILS(loaded(npy_file(npy_dict("<f8", "(0, 4294967296, 4294967296)"), "")), "a.npy",
              "too many elements");
  CHECK_FAILS(loaded("\x93NUMPY\2\0\xFF\xFF\xFF\xFF{"s), "100 MB");
  for (std::size_t length = 0; length < three.size(); ++length)
    CHECK_FAILS(loaded(three.substr(0, length)), "a.npy", "truncated");
}

TEST_CASE("ZIP64 .npz files load, stored or deflated") {
  const std::string many = npy_file(npy_dict("<f4", "(100000,)"), std::string(400000, '\0'));
  for (const bool deflate : {false, true}) {
    const TensorMap tensors =
        unzipped(zip_file({{"a/b.npy", three}, {"zeros.npy", many}}, {.deflate = deflate}));
    CHECK(tensors.size() == 2);
    CHECK_SAME_BITS(tensors.at("a/b"), tensor({1, -2, 3}, {.dtype = int16}));
    CHECK_SAME_BITS(tensors.at("zeros"), zeros({100000}));
  }
}

TEST_CASE("a bad .npz file is refused by name and cause") {
  const std::string whole = zip_file({{"x.npy", three}});
  for (std::size_t length = 0; length < whole.size(); ++length)
    CHECK_FAILS(unzipped(whole.substr(0, length)), "a.npz", "truncated");
  std::string flipped = whole;
  flipped[whole.find(three) + three.size() - 1] ^= 1;
  CHECK_FAILS(unzipped(flipped), "a.npz", "x.npy", "CRC");
  CHECK_FAILS(unzipped(zip_file({{"x.npy", three}, {"x", three}})), "two tensors");
  CHECK_FAILS(unzipped(zip_file({{"notes.txt", "some plain words"}})), "notes.txt", "is not");

  const std::string huge = npy_file(npy_dict("<f8", "(1000000000000,)"), "");
  CHECK_FAILS(unzipped(zip_file({{"x.npy", huge}}, {.deflate = true, .claimed_size = 1ULL << 50})),
              "a.npz", "too small");
  const std::string long_entry = npy_file(npy_dict("|u1", "(1000,)"), std::string(1000, 'x'));
  CHECK_FAILS(unzipped(zip_file({{"x.npy", long_entry}}, {.listings = 2})), "claim more bytes");
}

TEST_CASE("a file of another kind is named for what it is") {
  const TemporaryFolder folder;
  const std::string pickle = "\x80\2\x8A\nl\xFC\x9C"s + "F\xF9 j\xA8P\x19.";
  const std::vector<std::pair<std::string, std::string>> cases{
      {pickle, "pickle"},
      {zip_file({{"archive/data.pkl", pickle}, {"archive/version", "3\n"}}), "pickle"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
      {"<!DOCTYPE html><title>Not found</title>", "web page"},
      {"one,two,three\n", "is not"},
      {"", "0 bytes"}};
  for (const auto& entry : cases) {
    const std::string path = folder.write("model.bin", entry.first);
    CHECK_FAILS(load(path), path, entry.second);
    CHECK_FAILS(load_tensor(path), path, entry.second);
  }
  CHECK_FAILS(load(folder / ""), "directory");
  CHECK_FAILS(load(folder / "absent"), "absent", "No such file");
  CHECK_FAILS(unzipped(three), "load_tensor");
  CHECK_FAILS(loaded(zip_file({{"x.npy", three}})), "load reads");
  CHECK_FAILS(loaded(safetensors_file("{}", "")), "load reads");
}
