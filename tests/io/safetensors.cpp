#include "catch.hpp"
#include "io/bytes.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace std::string_literals;

namespace {

TensorMap loaded(const std::string& content) {
  const TemporaryFolder folder;
  return load(folder.write("a.safetensors", content));
}

TensorMap loaded(const std::string& entries, const std::string& data) {
  return loaded(safetensors_file('{' + entries + '}', data));
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

}  // namespace

TEST_CASE("safetensors data may be unaligned, and a header any length") {
  std::string header =
      '{' + entry("x", "F32", "2", "3,11") + ',' + entry("y", "U8", "3", "0,3") + '}';
  // These lengths begin with the bytes of a pickle, of gzip and of IDX.
  for (const std::size_t length : {201, 0x280, 0x8B1F, 0x80000}) {
    header.resize(length, ' ');
    const TensorMap tensors = loaded(safetensors_file(header, "\1\2\3" + bytes_of({1.5F, -2.F})));
    CHECK_SAME_BITS(tensors.at("x"), tensor({1.5, -2}));
    CHECK_SAME_BITS(tensors.at("y"), tensor({1, 2, 3}, {.dtype = uint8}));
  }
}

TEST_CASE("safetensors metadata, empty and 0-d tensors, complex numbers and booleans load") {
  const TensorMap tensors =
      loaded(entry("z", "C64", "", "0,8") + R"(,"__metadata__":{"format":"pt","shape":"1"},)" +
                 entry("none", "I64", "2,0", "8,8") + ',' + entry("\\u00e9", "BOOL", "2", "8,10") +
                 R"(,"half":{"later":[{"shape":[-1]}],"data_offsets":[10,12],"shape":[],)" +
                 R"("dtype":"BF16"})",
             bytes_of({1.F, -2.F}) + "\0\7\xC0\x3F"s);
  CHECK(tensors.size() == 4);
  CHECK(tensors.at("z").item<Complex>() == Complex(1, -2));
  CHECK(tensors.at("none").shape() == Shape{2, 0});
  CHECK(std::string(static_cast<const char*>(tensors.at("é").data_ptr()), 2) == "\0\1"s);
  CHECK_SAME_BITS(tensors.at("half"), tensor(1.5, {.dtype = bfloat16}));
  CHECK(loaded(R"("__metadata__":null)", "").empty());
}

TEST_CASE("save aligns each tensor of a safetensors file") {
  const TemporaryFolder folder;
  save(folder / "a.safetensors", {{"a", tensor({7}, {.dtype = uint8})}, {"b", tensor(1.5)}});
  CHECK(read_file(folder / "a.safetensors") ==
        safetensors_file(R"({"a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                         R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}       )",
                         bytes_of({1.5F}) + "\7"));
}

TEST_CASE("a bad safetensors file is refused by name and cause") {
  const std::string two = entry("x", "U8", "2", "0,2");
  CHECK_FAILS(loaded(entry("w", "F6_E2M3", "4", "0,3"), "123"), "a.safetensors", "F6_E2M3",
              "\"w\"");
  CHECK_FAILS(loaded(two, "123"), "more data");
  CHECK_FAILS(loaded(two + ',' + entry("y", "U8", "2", "1,3"), "123"), "\"y\" overlaps");
  CHECK_FAILS(loaded(two + ',' + entry("y", "U8", "1", "3,4"), "1234"), "\"y\" follows a gap");
  CHECK_FAILS(loaded(two + ',' + entry("x", "U8", "1", "2,3"), "123"), "two tensors");
  CHECK_FAILS(loaded(entry("x", "F32", "2", "0,2"), "12"), "inconsistent", "float32");
  CHECK_FAILS(loaded(entry("x", "U8", "4294967296,4294967296", "0,0"), ""), "inconsistent");
  CHECK_FAILS(loaded(entry("x", "U8", "1000000000000", "0,1000000000000"), ""), "truncated");
  CHECK_FAILS(loaded(entry("x", "U8", "0,18446744073709551615", "0,0"), ""), "dimension");
  for (const char* shape : {"-1", "1.5", "[1]", "\"1\"", "null", "{}"})
    CHECK_FAILS(loaded(entry("x", "U8", shape, "0,1"), "1"), "a.safetensors", "bad shape");
  for (const char* offsets : {"", "1", "0,1,1", "0,-1"})
    CHECK_FAILS(loaded(entry("x", "U8", "1", offsets), "1"), "data_offsets");
  for (const char* entries : {R"("x":1)", R"("x":[])", R"("x":{})", R"("__metadata__":{"a":1})",
                              R"("x":{"shape":[],"shape":[]})", "\"\xFF\":{}", "}{"})
    CHECK_FAILS(loaded(entries, ""), "a.safetensors", "damaged header");
  CHECK_FAILS(loaded(R"("x":{"later":)" + std::string(1000000, '['), ""), "nested too deeply");
  CHECK_FAILS(loaded(little_endian(100000001, 8) + "{}"), "100 MB");
  const std::string whole = safetensors_file('{' + two + '}', "12");
  for (std::size_t length = 0; length < whole.size(); ++length)
    CHECK_FAILS(loaded(whole.substr(0, length)), "a.safetensors", "truncated");
}

TEST_CASE("shards load by their index or their folder") {
  const TemporaryFolder folder;
  save(folder / "m-00001-of-00002.safetensors", {{"a", ones({2})}});
  CHECK_FAILS(load(folder / ""), "has no index, and 1");
  save(folder / "m-00002-of-00002.safetensors", {{"b", zeros({3})}});
  CHECK(load(folder / "").size() == 2);
  save(folder / "m-00002-of-00002.safetensors", {{"a", zeros({1})}, {"b", zeros({3})}});
  CHECK_FAILS(load(folder / ""), "\"a\"", "another file");

  const auto index = [&](const std::string& second) {
    return folder.write(
        "m.safetensors.index.json",
        "\xEF\xBB\xBF{\"weight_map\": {\"a\": \"m-00001-of-00002.safetensors\",\r\n" + second +
            "}}");
  };
  const std::string path = index(R"("b": "m-00002-of-00002.safetensors")");
  for (const std::string& name : {path, folder / ""}) {
    CHECK_CLOSE(load(name).at("a"), {1, 1});
    CHECK(load_only(name, {"b"}).size() == 1);
  }
  CHECK_FAILS(load(index(R"("c": "m-00002-of-00002.safetensors")")), "\"c\"", "lacks it");
  CHECK_FAILS(load(index(R"("b": "absent.safetensors")")), "absent.safetensors", "No such file");
  CHECK_FAILS(load(index(R"("b": "../m.safetensors")")), "outside its folder");
  CHECK_FAILS(load(index("")), "not valid JSON");
}
