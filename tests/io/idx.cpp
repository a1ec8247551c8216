#include "catch.hpp"
#include "io/packing.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace std::string_literals;

namespace {

const std::string two_by_two = "\0\0\x0B\x02\0\0\0\x02\0\0\0\x02\0\x01\x01\0\xFF\xFF\x7F\xFF"s;

}  // namespace

TEST_CASE("IDX files load, gzipped or not, whatever their names") {
  const TemporaryFolder folder;
  const Tensor expected = tensor({{1, 256}, {-1, 32767}}, {.dtype = int16});
  CHECK_SAME_BITS(load_tensor(folder.write("plain.gz", two_by_two)), expected);
  CHECK_SAME_BITS(load_tensor(folder.write("packed", gzipped(folder, two_by_two))), expected);
  CHECK_SAME_BITS(load_tensor(folder.write("real", "\0\0\x0D\0\x3F\xC0\0\0"s)), tensor(1.5));
  CHECK(load_tensor(folder.write("none", "\0\0\x08\x01\0\0\0\0"s)).shape() == Shape{0});
}

TEST_CASE("a bad IDX file is refused by name and cause") {
  const TemporaryFolder folder;
  CHECK_FAILS(load_tensor(folder / "absent"), "absent", "No such file");
  CHECK_FAILS(load_tensor(folder / ""), "directory");
  CHECK_FAILS(load_tensor(folder.write("page", "<html>404</html>")), "page", "IDX");
  CHECK_FAILS(load_tensor(folder.write("long", two_by_two + "x")), "long", "more data");
  CHECK_FAILS(load_tensor(folder.write(
                  "huge", gzipped(folder, "\0\0\x0E\x02\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"s))),
              "huge", "truncated");
  const std::string packed = gzipped(folder, two_by_two);
  for (const std::string& whole : {two_by_two, packed}) {
    for (std::size_t length = 0; length < whole.size(); ++length) {
      CAPTURE(length);
      CHECK_FAILS(load_tensor(folder.write("cut", whole.substr(0, length))), "cut", "truncated");
    }
  }
  std::string flipped = packed;
  flipped[flipped.size() - 6] ^= 1;
  CHECK_FAILS(load_tensor(folder.write("flipped", flipped)), "flipped", "damaged");
}
