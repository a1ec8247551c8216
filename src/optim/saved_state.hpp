#pragma once

#include <spool/tensor_map.hpp>

#include <functional>

namespace spool::detail {

/// A number as a checkpoint holds it, with every digit.
Tensor saved_real(double value);

/// Takes saved values one by one, refusing any that does not fit. Writes wait for `commit`, so that
/// a refusal changes nothing.
class Restoration {
 public:
  explicit Restoration(TensorMap saved) : saved_(std::move(saved)) {}

  /// A tensor of one of `accepted`.
  Tensor take(const std::string& key, const Shape& shape, DTypeSet accepted = dtypes::floating);
  double take_real(const std::string& key);
  /// An integer that is not negative.
  std::int64_t take_count(const std::string& key);
  /// Takes a number that must equal the running program's.
  void expect(const std::string& key, double value);
  /// Refuses any key that was not taken.
  void expect_no_more() const;

  void plan(std::function<void()> write) { writes_.push_back(std::move(write)); }
  void commit() const;

 private:
  TensorMap saved_;
  std::vector<std::function<void()>> writes_;
};

}  // namespace spool::detail
