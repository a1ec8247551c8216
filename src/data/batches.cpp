#include "core/check.hpp"
#include "core/philox.hpp"

#include <spool/data.hpp>
#include <spool/factories.hpp>

#include <algorithm>
#include <numeric>

namespace spool::detail {
namespace {

constexpr std::string_view op = "Batches";

/// A resumed run depends on this order, so it must never change.
void shuffle(std::span<std::int64_t> rows, std::uint64_t seed, std::int64_t epoch) {
  // From the far end of the seed's stream, which `manual_seed(seed)` never reaches.
  const std::uint64_t key = random_word(seed, ~static_cast<std::uint64_t>(epoch));
  for (std::size_t i = 1; i < rows.size(); ++i)
    std::swap(rows[i], rows[random_word(key, i) % (i + 1)]);
}

}  // namespace

BatchPlan::BatchPlan(std::span<const Tensor> tensors, const data::BatchOptions& options)
    : options_(options) {
  if (options.batch_size < 1) fail(op, "batch_size must be positive, not ", options.batch_size);
  if (options.rank < 0 || options.rank >= options.world_size)
    fail(op, "rank ", options.rank, " is not in [0, world_size = ", options.world_size, ")");
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.dim() == 0)
      fail(op, "tensor ", tensors_.size(), " is undefined or 0-d, and so has no rows");
    if (tensor.size(0) != tensors[0].size(0))
      fail(op, "shapes ", tensors[0].shape(), " and ", tensor.shape(), " differ in their rows");
    tensors_.push_back(tensor);
  }
}

std::int64_t BatchPlan::size() const {
  const std::int64_t rows = tensors_[0].size(0);
  const bool has_short_batch = !options_.drop_last && rows % options_.batch_size != 0;
  return rows / options_.batch_size + (has_short_batch ? 1 : 0);
}

BatchPlan BatchPlan::ordered(std::int64_t epoch, std::int64_t first) const {
  if (epoch < 0) fail(op, "the epoch must not be negative, not ", epoch);
  if (first < 0 || first > size())
    fail(op, "an epoch of ", size(), " batches cannot start at batch ", first);
  Tensor order = empty({tensors_[0].size(0)}, {.dtype = int64});
  const std::span rows(static_cast<std::int64_t*>(order.data_ptr()), order.numel());
  std::iota(rows.begin(), rows.end(), 0);
  if (options_.shuffle) shuffle(rows, options_.seed, epoch);
  BatchPlan plan = *this;
  for (Tensor& tensor : plan.tensors_) {
    // Packed now, or each batch would pack all of it. One on the tape must stay what it is.
    if (!tensor.requires_grad()) tensor = tensor.contiguous();
    plan.orders_.push_back(order = order.to(tensor.device()));
  }
  return plan;
}

std::int64_t BatchPlan::fetch(std::int64_t index, std::span<Tensor> shards) const {
  const std::int64_t start = index * options_.batch_size;
  const std::int64_t rows = std::min(options_.batch_size, tensors_[0].size(0) - start);
  const auto shard_start = [&](std::int64_t rank) {
    return start + rank * (rows / options_.world_size) + std::min(rank, rows % options_.world_size);
  };
  for (std::size_t i = 0; i < shards.size(); ++i) {
    shards[i] = tensors_[i].index_select(
        0, orders_[i].slice(0, shard_start(options_.rank), shard_start(options_.rank + 1)));
  }
  return rows;
}

}  // namespace spool::detail
