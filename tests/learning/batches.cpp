#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/data.hpp>

#include <algorithm>
#include <map>

using namespace testing;

namespace {

using Rows = std::vector<Values>;

/// The row numbers in each batch.
Rows rows_of(std::int64_t count, const data::BatchOptions& options, std::int64_t epoch = 0,
             std::int64_t first = 0) {
  Rows rows;
  for (const auto& [x] : data::Batches({arange(count, on(int64))}, options).epoch(epoch, first))
    rows.push_back(values(x));
  return rows;
}

}  // namespace

TEST_CASE("batches keep rows together, cover each once, and are copies") {
  const Tensor labels = arange(10);
  const Tensor images = (labels.to(device) * make({{1}, {10}})).t();
  const data::Batches batches({images, labels}, {.batch_size = 4});
  CHECK(batches.size() == 3);
  Values seen;
  for (auto [x, y] : batches.epoch(0)) {
    CHECK((x.device() == device && y.device() == cpu));
    CHECK_CLOSE(x.to(cpu), y.unsqueeze(1) * tensor({1, 10}));
    for (const double row : values(y)) seen.push_back(row);
    y.zero_();
  }
  CHECK(!std::is_sorted(seen.begin(), seen.end()));
  std::sort(seen.begin(), seen.end());
  CHECK_CLOSE(labels, seen);
}

TEST_CASE("the last batch is short or dropped") {
  CHECK(rows_of(5, {.batch_size = 2, .shuffle = false}) == Rows{{0, 1}, {2, 3}, {4}});
  CHECK(rows_of(5, {.batch_size = 2, .shuffle = false, .drop_last = true}) == Rows{{0, 1}, {2, 3}});
  CHECK(rows_of(2, {.batch_size = INT64_MAX, .shuffle = false}) == Rows{{0, 1}});
  CHECK(rows_of(1, {.batch_size = 2, .drop_last = true}).empty());
  CHECK(rows_of(0, {}).empty());
}

TEST_CASE("the order depends on the seed and the epoch alone") {
  const data::BatchOptions options{.batch_size = 4, .seed = 3};
  const Tensor random_state = get_rng_state();
  const Rows rows = rows_of(10, options, 2);
  CHECK_SAME_BITS(get_rng_state(), random_state);
  // A run that an earlier release saved must meet the same batches.
  CHECK(rows == Rows{{7, 5, 8, 9}, {1, 0, 4, 6}, {2, 3}});
  CHECK(rows_of(10, options, 3) != rows);
  CHECK(rows_of(10, {.batch_size = 4, .seed = 2}, 3) != rows);
  CHECK(rows_of(10, options, 2, 1) == Rows(rows.begin() + 1, rows.end()));
  CHECK(rows_of(10, options, 2, 3).empty());

  std::map<Values, int> orders;
  for (int epoch = 0; epoch < 600; ++epoch) ++orders[rows_of(3, {.batch_size = 3}, epoch)[0]];
  CHECK(orders.size() == 6);
  for (const auto& entry : orders) CHECK(std::abs(entry.second - 100) < 35);
}

TEST_CASE("all ranks together see one process's batches") {
  const Rows whole = rows_of(16, {.batch_size = 7});
  for (const int ranks : {2, 3, 8}) {
    Rows joined(whole.size());
    for (int rank = 0; rank < ranks; ++rank) {
      const data::Batches batches({arange(16, on(int64))},
                                  {.batch_size = 7, .rank = rank, .world_size = ranks});
      std::int64_t steps = 0;
      for (const auto& batch : batches.epoch(0)) {
        CHECK(batch.index == steps++);
        CHECK(batch.global_size == std::ssize(whole.at(batch.index)));
        CHECK(std::abs(batch[0].size(0) * ranks - batch.global_size) < ranks);
        for (const double row : values(batch[0])) joined[batch.index].push_back(row);
      }
      CHECK(steps == 3);
    }
    CHECK(joined == whole);
  }
}

TEST_CASE("batches refuse bad tensors and options") {
  CHECK_FAILS(data::Batches({zeros({3}), zeros({4, 2})}), "(3)", "(4, 2)");
  CHECK_FAILS(data::Batches({zeros({})}), "no rows");
  CHECK_FAILS(rows_of(3, {.batch_size = 0}), "batch_size");
  CHECK_FAILS(rows_of(3, {.rank = 2, .world_size = 2}), "rank 2");
  CHECK_FAILS(rows_of(3, {}, -1), "epoch");
  CHECK_FAILS(rows_of(3, {}, 0, 4), "batch 4");
}

TEST_CASE("an epoch sees what was written before it, whatever the layout") {
  const Tensor wide = ones({2, 4}, on(float32));
  const data::Batches batches({wide.slice(1, 0, 2), wide}, {.batch_size = 2});
  wide *= 5;
  Values sums;
  for (auto [part, whole] : batches.epoch(0)) sums = values(stack({part.sum(), whole.sum()}));
  CHECK(sums == Values{20, 40});
}
