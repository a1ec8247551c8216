#pragma once

#include <spool/tensor.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace spool::data {

/// Options of `Batches`.
struct BatchOptions {
  std::int64_t batch_size = 1;  ///< The rows of a batch, over all ranks together.
  bool shuffle = true;          ///< Otherwise every epoch takes the rows in order.
  std::uint64_t seed = 0;       ///< With the epoch's number, this alone decides the order.
  bool drop_last = false;       ///< Leave out a last batch that would be short.
  int rank = 0;                 ///< Which shard of each batch this process gets.
  int world_size = 1;           ///< Into how many shards each batch is split.
};

/// The same rows of N tensors, copied. `auto [images, labels] = batch` names them.
template <std::size_t N>
struct Batch : std::array<Tensor, N> {
  std::int64_t index = 0;        ///< Its place in the epoch.
  std::int64_t global_size = 0;  ///< Its rows on all ranks together.
};

}  // namespace spool::data

namespace spool::detail {

/// What `Batches` does for any number of tensors.
class SPOOL_API BatchPlan {
 public:
  BatchPlan(std::span<const Tensor> tensors, const data::BatchOptions& options);
  std::int64_t size() const;
  /// This plan with the order of one epoch, which has a batch `first` or ends there.
  BatchPlan ordered(std::int64_t epoch, std::int64_t first) const;
  /// Fills `shards`, and gives the size of the whole batch.
  std::int64_t fetch(std::int64_t index, std::span<Tensor> shards) const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<Tensor> orders_;  ///< For each tensor, on its device.
  data::BatchOptions options_;
};

}  // namespace spool::detail

namespace spool::data {

/// One pass over the rows, for a range-for.
template <std::size_t N>
class Epoch {
 public:
  /// Makes a batch each time that it is dereferenced.
  class Iterator {
   public:
    using value_type = Batch<N>;
    using difference_type = std::ptrdiff_t;

    Batch<N> operator*() const {
      Batch<N> batch;
      batch.index = index_;
      batch.global_size = plan_->fetch(index_, {batch.data(), N});
      return batch;
    }
    Iterator& operator++() { return ++index_, *this; }
    void operator++(int) { ++index_; }
    bool operator==(const Iterator&) const = default;

   private:
    friend Epoch;
    const detail::BatchPlan* plan_ = nullptr;
    std::int64_t index_ = 0;
  };

  Iterator begin() const { return at(first_); }
  Iterator end() const { return at(plan_.size()); }

 private:
  template <std::size_t>
  friend class Batches;

  Epoch(detail::BatchPlan plan, std::int64_t first) : plan_(std::move(plan)), first_(first) {}

  Iterator at(std::int64_t index) const {
    Iterator position;
    position.plan_ = &plan_;
    position.index_ = index;
    return position;
  }

  detail::BatchPlan plan_;
  std::int64_t first_;
};

/// Seeded, shuffled batches over the first dimension of N tensors:
///
///     const data::Batches batches({images, labels}, {.batch_size = 128});
///     for (const auto& [x, y] : batches.epoch(epoch)) ...
///
/// With several ranks, each takes a contiguous shard of every batch. Their sizes differ by at most
/// one, so a shard of a small batch may be empty.
template <std::size_t N>
class Batches {
 public:
  /// The tensors have the same number of rows, and may be on any devices.
  // NOLINTNEXTLINE(*-avoid-c-arrays): only an array deduces N from braces
  explicit Batches(const Tensor (&tensors)[N], const BatchOptions& options = {})
      : plan_(tensors, options) {}

  /// The batches in an epoch, which is the same on every rank.
  std::int64_t size() const { return plan_.size(); }
  /// The batches of epoch `number`, from `first_batch` on. The global random stream is not used.
  Epoch<N> epoch(std::int64_t number, std::int64_t first_batch = 0) const {
    return {plan_.ordered(number, first_batch), first_batch};
  }

 private:
  detail::BatchPlan plan_;
};

}  // namespace spool::data

template <std::size_t N>
struct std::tuple_size<spool::data::Batch<N>> : std::integral_constant<std::size_t, N> {};

template <std::size_t Index, std::size_t N>
struct std::tuple_element<Index, spool::data::Batch<N>> {
  using type = spool::Tensor;
};
