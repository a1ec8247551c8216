#pragma once

#include "distributed/transport.hpp"
#include "transforms/listeners.hpp"

#include <memory>
#include <vector>

namespace spool::detail {

/// Averages some parameters' gradients over the ranks, in buckets that start during backward.
class GradientAverager : public std::enable_shared_from_this<GradientAverager>, Pinned {
 public:
  GradientAverager(std::vector<Tensor> parameters, double bucket_bytes);
  ~GradientAverager();

  /// Averages the gradients as they stand.
  void average_now();
  /// How many averages have finished.
  std::int64_t rounds() const { return rounds_; }

  /// Whether a backward pass starts an average.
  bool is_syncing = true;

 private:
  /// Neighbouring parameters, whose gradients travel as one vector.
  struct Bucket {
    DType dtype;
    Device device;
    std::vector<std::size_t> members = {};
    std::int64_t numel = 0;
    Tensor reduced = {};
    Transport* transport = nullptr;
  };

  void on_gradient(std::size_t parameter, Reports& reports);
  void begin_round();
  void send_next_bucket();
  void finish_round();

  std::vector<Tensor> parameters_;
  double bucket_bytes_;
  int number_;  ///< Tells this averager's buckets from another's.
  std::int64_t rounds_ = 0;

  /// The backward pass owns it, so it expires when the pass ends, even by throwing.
  std::weak_ptr<void> pass_;
  std::vector<Bucket> buckets_;
  std::size_t sent_ = 0;
  std::vector<bool> is_complete_;
};

}  // namespace spool::detail
