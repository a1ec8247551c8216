#pragma once

#include "tape/tensor_impl.hpp"

#include <unordered_set>

namespace spool::detail {

/// Parts of tensors as they were at some time. What is kept twice goes back to its first state.
class Snapshot {
 public:
  void keep_elements(const View& view);
  /// Which memory the tensor points to.
  void keep_binding(const Tensor& tensor);
  void keep_history(const Tensor& tensor);
  void keep_gradient(Leaf& leaf);
  /// The present state of the elements and bindings that `other` has.
  void keep_all_of(const Snapshot& other);

  /// Whether it has some elements of `storage`.
  bool covers(const Storage* storage) const { return storages_.contains(storage); }
  /// Whether an in-place op has since joined the history of one of its tensors.
  bool has_new_history() const;
  /// Forgets histories and gradients, which could own whatever holds this.
  void drop_tape();
  void restore() const;

 private:
  /// Whether `key` is new.
  bool is_first(std::uint64_t key) { return keys_.insert(key).second; }

  std::vector<std::pair<View, Tensor>> elements_;
  std::vector<std::pair<Tensor, Tensor>> bindings_;
  std::vector<std::pair<Tensor, Edge>> histories_;
  std::vector<std::pair<Ref<Leaf>, Tensor>> gradients_;
  std::unordered_set<std::uint64_t> keys_;
  std::unordered_set<const Storage*> storages_;
};

}  // namespace spool::detail
