#pragma once

#include "hardening/model.hpp"
#include "support/testing.hpp"

#include <deque>
#include <map>
#include <random>

namespace testing {

/// How often each kind of statement and refusal came up.
using Tally = std::map<std::string, int>;

/// A random program. Each statement is made up, run on the library and on the model, and compared.
class RandomProgram {
 public:
  RandomProgram(std::uint64_t seed, Tally& tally);
  /// Throws at the first disagreement.
  void run();
  /// The statements so far, as C++.
  const std::string& listing() const { return listing_; }

 private:
  using Array = model::Array;
  using Sizes = model::Sizes;
  using Action = std::function<void(Tensors&)>;
  using Maker = std::function<Tensor(Tensors&)>;

  // These return without a statement if the variables that they drew do not suit.
  void add_constant();
  void add_elementwise();
  void add_reduction();
  void add_indexing();
  void add_cat();
  void add_matmul();
  void add_view();
  void add_reshape();
  void add_detach();
  void add_write();
  void add_drop();
  void add_backward();
  void add_zero_grad();

  std::int64_t below(std::size_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  bool one_in(std::size_t times) { return below(times) == 0; }
  Sizes random_shape();
  Array random_array(const Sizes& shape);
  /// A live variable that `suits`, more often a recent one.
  std::optional<std::size_t> find(const std::function<bool(const Array&)>& suits);
  std::size_t any_variable();
  bool can_drop(std::size_t variable) const;
  model::Operands recorded(const model::Operands& operands) const;
  static std::string name(std::size_t variable) { return 'v' + std::to_string(variable); }

  /// Runs a statement on the library. False if it threw, as it was allowed to.
  bool attempt(const std::string& code, const Action& action, const model::Refusals& refusals = {});
  /// As `attempt`, for a statement that finite differences will run again.
  bool perform(const std::string& code, const Action& action, const model::Refusals& refusals = {});
  /// Makes a variable, unless its values are not `is_tame`. Says whether it did.
  bool define(const std::string& code, const Maker& maker, Array array);
  bool is_tame(const Sizes& shape, const Values& values) const;
  void compare(std::size_t variable) const;
  void compare_all() const;
  void compare_with_finite_differences();

  std::mt19937_64 random_;
  Tally& tally_;
  /// Without detach and NoGrad, which finite differences would see through.
  bool is_plain_;
  /// The usual size of a dimension. Large gradients are accumulated by another path.
  std::int64_t side_;
  bool recording_ = true;

  model::Tape tape_;
  std::deque<Array> arrays_;
  Tensors tensors_;  ///< Undefined once dropped.
  Tensors inputs_;
  std::vector<Action> actions_;
  /// Gradients that were handed out, which nothing later may change.
  std::vector<std::pair<Tensor, Values>> held_;
  std::string listing_;
};

inline Shape shape_of(const model::Sizes& sizes) {
  Shape shape;
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

template <class T>
std::string braced(const std::vector<T>& items) {
  std::string list;
  for (const T& item : items) list += text(list.empty() ? "" : ", ", item);
  return '{' + list + '}';
}

}  // namespace testing
