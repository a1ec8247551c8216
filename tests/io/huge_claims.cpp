// A small file whose header claims a huge tensor is refused before memory is asked for.
#include "catch.hpp"
#include "io/packing.hpp"
#include "support/process_memory.hpp"
#include "support/testing.hpp"

#include <sys/resource.h>

#include <random>

using namespace testing;
using namespace std::string_literals;

namespace {

/// Lets the process map 1 GB more than it has, for a scope. Sanitizers start with terabytes.
class MemoryCap {
 public:
  MemoryCap() {
    getrlimit(RLIMIT_AS, &previous_);
    const rlim_t cap = process_memory().mapped_bytes + 1'000'000'000;
    const rlimit lowered{std::min(cap, previous_.rlim_cur), previous_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &lowered) == 0);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &previous_); }

 private:
  rlimit previous_{};
};

/// Of float32, in `rows` rows of a million bytes.
std::string idx_header(std::uint32_t rows) {
  return "\0\0\x0D\x02"s + bytes_of({__builtin_bswap32(rows), __builtin_bswap32(250'000)});
}

}  // namespace

TEST_CASE("a header that claims a huge tensor is refused under a memory cap") {
  const TemporaryFolder folder;
  const MemoryCap cap;
  CHECK_FAILS(empty({2'000'000'000}, {.dtype = uint8}), "out of memory");
  reset_peak_memory_stats();
  const std::int64_t before = memory_stats().peak_bytes;
  for (const std::uint32_t megabytes : {500U, 2'000U, 4'000'000'000U}) {
    CAPTURE(megabytes);
    const std::uint64_t bytes = megabytes * std::uint64_t{1'000'000};
    const std::string npy = npy_file(npy_dict("<f4", text('(', megabytes, ", 250000)")), "data");
    const std::string tensors = safetensors_file(
        text(R"({"x":{"dtype":"U8","shape":[)", bytes, R"(],"data_offsets":[0,)", bytes, "]}}"),
        "data");
    const std::string idx = idx_header(megabytes) + "data";
    CHECK_FAILS(load_tensor(folder.write("a.npy", npy)), "a.npy", "truncated");
    CHECK_FAILS(load(folder.write("a.safetensors", tensors)), "a.safetensors", "truncated");
    CHECK_FAILS(load_tensor(folder.write("a.idx", idx)), "a.idx", "truncated");
    CHECK_FAILS(load_tensor(folder.write("a.gz", gzipped(folder, idx))), "a.gz", "truncated");
    for (const bool deflate : {false, true}) {
      const std::string npz = zip_file({{"x.npy", npy}}, {deflate, bytes + 128});
      CHECK_FAILS(load(folder.write("a.npz", npz)), "a.npz",
                  deflate ? "too small" : "inconsistent");
    }
  }
  CHECK(memory_stats().peak_bytes == before);
}

TEST_CASE("a compressed file that could hold more than the cap is refused by name") {
  std::string noise(2'500'000, '\0');
  std::generate(noise.begin(), noise.end(), std::mt19937());
  const TemporaryFolder folder;
  const std::string path = folder.write("a.gz", gzipped(folder, idx_header(2'000) + noise));
  const MemoryCap cap;
  CHECK_FAILS(load_tensor(path), "a.gz", "out of memory");
}
