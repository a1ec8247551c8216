// Random integers stay in their range, and are even over it.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

TEST_CASE("integers that a dtype cannot hold are refused") {
  for (const auto& row : std::vector<std::pair<DType, std::int64_t>>{{boolean, 1},
                                                                     {bfloat16, 256},
                                                                     {float16, 2048},
                                                                     {float32, 1 << 24},
                                                                     {complex64, 1 << 24},
                                                                     {float64, 1L << 53}}) {
    CAPTURE(row.first);
    const std::int64_t top = row.second;
    const TensorOptions options{.dtype = row.first};
    CHECK_FAILS(randint(0, top + 2, {1}, options), "randint", "every integer");
    CHECK_FAILS(randint(-top - 1, 1, {1}, options), "randint", "every integer");
    CHECK(randint(top - 1, top + 1, {100}, options).to(int64).amax().item<std::int64_t>() == top);
    if (top > 2048) continue;
    CHECK_FAILS(randperm(top + 2, options), "randperm", "every integer");
    CHECK_CLOSE(randperm(top + 1, options).to(int64).sort().values, arange(top + 1));
  }
  CHECK_CLOSE(randint(4096, 4097, {1}, {.dtype = float16}), Values{4096});
  CHECK_FAILS(randint(4097, 4098, {1}, {.dtype = float16}), "every integer");
}

TEST_CASE("randint is even over ranges that are a large part of 2^64") {
  manual_seed(0);
  constexpr std::int64_t eighth = std::int64_t{1} << 61;
  constexpr int count = 60'000;
  constexpr int bins = 12;
  for (const auto& [low, high] :
       std::vector<std::pair<std::int64_t, std::int64_t>>{{0, 3 * eighth},
                                                          {-3 * eighth, 3 * eighth},
                                                          {-eighth - 7, 3 * eighth},
                                                          {INT64_MIN, eighth},
                                                          {5, INT64_MAX},
                                                          {INT64_MIN, INT64_MAX},
                                                          {-3, 3L << 40}}) {
    CAPTURE(low, high);
    std::array<int, bins> by_size{};
    std::array<int, bins> by_remainder{};
    const long double width = (static_cast<long double>(high) - low) / bins;
    const auto drawn = randint(low, high, {count}).to_vector<std::int64_t>();
    REQUIRE((std::ranges::min(drawn) >= low && std::ranges::max(drawn) < high));
    for (const std::int64_t value : drawn) {
      const std::uint64_t offset = static_cast<std::uint64_t>(value) - low;
      ++by_size.at(static_cast<std::size_t>(offset / width));
      ++by_remainder.at(offset % bins);
    }
    for (const auto& counts : {by_size, by_remainder}) {
      for (const int each : counts) CHECK(std::abs(each - count / bins) < 300);
    }
  }
}

TEST_CASE("randint takes one word of the stream for each value, and keeps those that are fair") {
  const auto draw = [](std::int64_t low, std::int64_t high) {
    manual_seed(1);
    const Tensor drawn = randint(low, high, {1000});
    return std::pair(drawn, get_rng_state());
  };
  const auto [words, state] = draw(INT64_MIN, INT64_MAX);
  for (const std::int64_t range : {1000L, 1'000'000'000'000L, 1L << 62}) {
    CHECK_SAME_BITS(draw(0, range).first, words % range);
    CHECK_SAME_BITS(draw(0, range).second, state);
  }
}
