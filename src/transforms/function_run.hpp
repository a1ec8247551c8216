#pragma once

#include "core/observer.hpp"
#include "transforms/segment.hpp"
#include "transforms/snapshot.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace spool::detail {

/// Memory from outside the function that it read, such as a parameter's.
struct OutsideMemory {
  Ref<Storage> storage;
  std::uint64_t version;
  Shape shape;
  DType dtype;

  bool changed() const { return storage->version() != version; }
  bool operator==(const OutsideMemory& other) const { return storage == other.storage; }
};

/// Notes what one run of a checkpointed function makes, reads and changes.
class FunctionRun final : public Observer {
 public:
  /// In a first run, `before` gets what the function read of the tensors that it writes. In a
  /// `repeat`, it gets all that the function changes.
  FunctionRun(Snapshot& before, bool repeat) : before_(before), is_repeat_(repeat) {}
  ~FunctionRun() override { stop(); }

  void stop() {
    detach();
    if (innermost == this) innermost = outer_;
    reads_.clear();
    for (const auto& hook : std::exchange(repeated_hooks_, {})) hook->removed = true;
  }

  /// The positions in `nodes` of those that hold saved tensors.
  std::vector<std::size_t> savers() const {
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (std::ranges::any_of(nodes[i]->slots,
                              [](const Slot& slot) { return bool(slot.value.storage); }))
        positions.push_back(i);
    }
    return positions;
  }

  /// All that must be the same in two runs for one's saved tensors to serve the other's nodes.
  std::uint64_t outline() const {
    std::uint64_t hash = 0;
    for (const std::size_t i : savers()) hash = mix(hash, outline_of(*nodes[i]));
    return hash;
  }

  /// Leaves a gap in `nodes` for each that nothing else holds.
  void drop_unused() {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (*node && (*node)->unique()) *node = {};
    }
  }

  /// Gives an enclosing run the nodes that are left.
  void hand_on(const Ref<Node>& segment) const {
    if (outer_ == nullptr) return;
    if (segment) outer_->nodes.push_back(segment);
    std::ranges::copy_if(nodes, std::back_inserter(outer_->nodes), &Ref<Node>::get);
  }

  /// Whether a leaf that the function made is still in use. Another run would make another.
  bool gave_away_leaf() const { return std::ranges::any_of(leaves_, &Leaf::takes_gradient); }

  /// Whether it read a tensor from outside that only its nodes have now, as one from another
  /// thread, or from a variable that it then rebound. No second run could read that.
  bool read_passing_tensor() const {
    std::unordered_map<const Storage*, std::size_t> saves;
    for (const Ref<Node>& node : nodes) {
      for (const Slot& slot : node->slots) {
        if (sources_.contains(slot.value.storage.get())) ++saves[slot.value.storage.get()];
      }
    }
    return std::ranges::any_of(sources_, [&](const auto& each) {
      return !each.first->is_borrowed() && has_only_owners(*each.first, 1 + saves[each.first]);
    });
  }

  /// Without those that the function itself writes, such as running statistics.
  std::vector<OutsideMemory> sources() const {
    std::vector<OutsideMemory> sources;
    for (const auto& [storage, source] : sources_) {
      if (!written_.contains(storage) && !source.changed() && !storage->unique())
        sources.push_back(source);
    }
    return sources;
  }

  std::vector<Ref<Node>> nodes;  ///< Oldest first.
  /// The footprints of the views from outside that it read, and their storages.
  std::map<std::uint64_t, const Storage*> parts_read;

 private:
  bool is_outside(const View& view) const { return !own_.contains(view.storage.get()); }

  void entered_tape(Node& node) override {
    if (innermost == this) nodes.push_back(Ref<Node>::share(&node));
  }
  void made_leaf(Leaf& leaf) override { leaves_.push_back(Ref<Leaf>::share(&leaf)); }
  void allocated(const View& tensor) override { own_.insert(tensor.storage.get()); }

  void read(const View& input) override {
    if (!is_outside(input)) return;
    const Storage* storage = input.storage.get();
    sources_.try_emplace(
        storage, OutsideMemory{input.storage, storage->version(), input.shape, input.dtype});
    parts_read.emplace(footprint(input), storage);
    if (is_repeat_) return;
    if (written_.contains(storage)) return before_.keep_elements(input);
    reads_[storage].try_emplace(footprint(input), input);
  }

  void will_write(const Tensor& target) override {
    const View& view = impl(target);
    if (!is_outside(view)) return;
    written_.insert(view.storage.get());
    if (grad_enabled) before_.keep_history(target);
    if (is_repeat_) before_.keep_elements(view);
    if (const auto earlier = reads_.extract(view.storage.get())) {
      for (const auto& [key, input] : earlier.mapped()) before_.keep_elements(input);
    }
  }

  void will_rebind(const Tensor& tensor) override {
    if (is_outside(impl(tensor))) before_.keep_binding(tensor);
  }
  void will_replace_gradient(Leaf& leaf, const Tensor& /*gradient*/) override {
    if (is_repeat_) before_.keep_gradient(leaf);
  }
  void added_hook(const std::shared_ptr<Hook>& hook) override {
    if (is_repeat_) repeated_hooks_.push_back(hook);
  }

  SPOOL_THREAD_LOCAL static inline FunctionRun* innermost = nullptr;

  FunctionRun* outer_ = std::exchange(innermost, this);
  Snapshot& before_;
  bool is_repeat_;
  std::vector<Ref<Leaf>> leaves_;
  std::vector<std::shared_ptr<Hook>> repeated_hooks_;
  std::unordered_set<const Storage*> own_;
  std::unordered_set<const Storage*> written_;
  std::unordered_map<const Storage*, OutsideMemory> sources_;
  /// The views that it has read of each storage that it has not written, by footprint.
  std::unordered_map<const Storage*, std::unordered_map<std::uint64_t, View>> reads_;
};

}  // namespace spool::detail
