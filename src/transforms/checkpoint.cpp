// Activation checkpointing. The function runs on the tape as ever. Then its nodes fold into one,
// and those that have to stay lose what they saved.
#include "transforms/common.hpp"
#include "transforms/function_run.hpp"
#include "transforms/random_replay.hpp"

namespace spool::detail {
namespace {

constexpr std::string_view op = "checkpoint";

/// Throws if the second run read a look-alike in place of a source of the first, as it does once a
/// variable that it captured by reference has been rebound.
void check_not_replaced(const std::vector<OutsideMemory>& first,
                        const std::vector<OutsideMemory>& second) {
  const auto lacks = [](const std::vector<OutsideMemory>& sources, const OutsideMemory& source) {
    return std::find(sources.begin(), sources.end(), source) == sources.end();
  };
  for (const OutsideMemory& old : first) {
    const auto replaces_it = [&](const OutsideMemory& each) {
      return each.shape == old.shape && each.dtype == old.dtype && lacks(first, each);
    };
    if (lacks(second, old) && std::any_of(second.begin(), second.end(), replaces_it))
      fail(op, "the function read another tensor of shape ", old.shape,
           " in backward than in forward; pass it as an argument");
  }
}

void check_not_captured() {
  if (Observer::replaying() != nullptr)
    fail(op,
         "a function that draws random numbers cannot be run again inside capture; draw them "
         "outside the function, and pass them in");
}

/// Slots: the inputs.
class Checkpoint final : public Recipe {
 public:
  Checkpoint(OfTensors function, const Tensors& inputs)
      : Recipe(op), function_(std::move(function)) {
    for (const Tensor& input : inputs) slots.push_back(Slot::of(input, true));
    enter_tape();
  }

  Tensors first_run(const Tensors& inputs) {
    RandomLog random;
    FunctionRun run(found_, false);
    const Tensors outputs = call(inputs);
    run.stop();
    random_jumps_ = random.jumps;
    const bool may_collapse = !found_.has_new_history() && !run.gave_away_leaf();
    found_.drop_tape();
    const std::vector<std::size_t> savers = run.savers();
    // A second run could not have the same samples.
    const bool is_mapped =
        MappedCall::innermost != nullptr ||
        std::ranges::any_of(run.nodes, [](const Ref<Node>& node) { return !node->axes().empty(); });
    const bool is_repeatable =
        !is_mapped && check_repeatable(!savers.empty()) && !run.read_passing_tensor();
    outline_ = run.outline();
    Interior interior(*this, run.nodes, outputs);
    // Another thread may have drawn for the function. Without a second run, its nodes keep all.
    if (!is_repeatable || (interior.uses_foreign_node() && random.has_gaps())) {
      run.hand_on({});
      return outputs;
    }

    run.drop_unused();
    for (const auto& [part, storage] : run.parts_read) parts_read_.push_back(part);
    structure_ = interior.structure();
    numbers_ = interior.numbers();
    // Where nothing was saved, a few nodes are not worth a second run.
    const std::size_t least = savers.empty() ? 16 : 1;
    const Ref<Node> segment = may_collapse ? interior.collapse(*this, least, ports_) : Ref<Node>();
    run.drop_unused();
    for (std::size_t k = 0; k < savers.size(); ++k) {
      const Ref<Node>& node = run.nodes[savers[k]];
      if (!node) continue;
      FromRecipe::tie(*node, *this, staying_savers_.size());
      staying_savers_.push_back(k);
      node->free_saved();
    }
    sources_ = sources_of(run);
    run.hand_on(segment);
    return outputs;
  }

  Recomputed recompute() override {
    check_saved();
    for (const OutsideMemory& source : sources_) {
      if (source.changed())
        fail("backward", "a tensor of shape ", source.shape,
             " that a checkpoint's function read has since been modified in place");
    }
    if (!random_jumps_.empty()) check_not_captured();
    // The function finds its state as it first did, and leaves no trace.
    Snapshot present;
    present.keep_all_of(found_);
    Recomputed recomputed;
    try {
      found_.restore();
      recomputed = run_again(present);
    } catch (...) {
      present.restore();
      throw;
    }
    present.restore();
    return recomputed;
  }

 private:
  /// Whether the function can run again. It throws if not, and that is `required`.
  bool check_repeatable(bool required) const {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (!slots[i].is_stale()) continue;
      if (!required) return false;
      fail(op, "the function modified input ", i,
           " in place, so it cannot be run again; let it clone the input");
    }
    if (required && !random_jumps_.empty()) check_not_captured();
    return random_jumps_.empty() || Observer::replaying() == nullptr;
  }

  Recomputed run_again(Snapshot& present) {
    RandomReplay replay(random_position(), random_jumps_);
    const GradMode mode(true);
    const Autocast precision(autocast_);
    // New leaves, so that a pass inside the function ends at them.
    Tensors inputs;
    std::unordered_map<const Node*, Edge> true_edges;
    for (const Slot& slot : slots) {
      inputs.push_back(slot.saved ? make_tensor(slot.value) : Tensor());
      if (slot.edge) true_edges[impl(inputs.back().requires_grad_()).leaf.get()] = slot.edge;
    }
    precede_new_nodes();
    FunctionRun run(present, true);
    const Tensors outputs = call(inputs);
    run.stop();
    const Interior interior(*this, run.nodes, outputs);
    const bool is_alike = interior.structure() == structure_;
    if (run.outline() != outline_ || (!ports_.empty() && !is_alike))
      fail(op, "the function ran other ops in backward than in forward; it must do the same twice");
    if (is_alike && interior.numbers() != numbers_)
      fail(op,
           "the function used other numbers in backward than in forward; capture what changes by "
           "value");
    check_not_replaced(sources_, sources_of(run));
    check_same_parts(run);

    const std::vector<std::size_t> savers = run.savers();
    for (const Ref<Node>& node : run.nodes) {
      for (Slot& slot : node->slots) {
        if (slot.saved && !slot.is_stale() && present.covers(slot.value.storage.get()))
          slot.save(impl(make_tensor(slot.value).clone()));
        const auto input = true_edges.find(slot.edge.node.get());
        if (!ports_.empty() && input != true_edges.end()) slot.edge = input->second;
      }
    }
    Recomputed recomputed;
    for (const std::size_t k : staying_savers_) {
      // Copies: the function may have kept some of these nodes.
      for (Slot& slot : recomputed.saved.emplace_back(run.nodes[savers[k]]->slots)) slot.edge = {};
    }
    for (const Port port : ports_) recomputed.results.push_back(interior.edge_at(port));
    return recomputed;
  }

  /// Throws if `run` read another part of some tensor than the first run, as `x[t]` does for a new
  /// t.
  void check_same_parts(const FunctionRun& run) const {
    std::unordered_set<const Storage*> same;
    for (const OutsideMemory& source : sources_) same.insert(source.storage.get());
    // An enclosing checkpoint makes the inputs anew.
    for (std::size_t i = 0; recipe_of(*this) == nullptr && i < slots.size(); ++i)
      same.insert(slots[i].value.storage.get());
    for (const auto& [part, storage] : run.parts_read) {
      if (same.contains(storage) && !std::ranges::binary_search(parts_read_, part))
        fail(op,
             "the function read another part of a tensor in backward than in forward; capture what "
             "changes by value");
    }
  }

  /// Without the inputs, which the slots check, and which an enclosing checkpoint can drop.
  std::vector<OutsideMemory> sources_of(const FunctionRun& run) const {
    std::vector<OutsideMemory> sources = run.sources();
    std::erase_if(sources, [&](const OutsideMemory& source) {
      return std::any_of(slots.begin(), slots.end(),
                         [&](const Slot& slot) { return slot.value.storage == source.storage; });
    });
    return sources;
  }

  Tensors call(Tensors inputs) const {
    for (Tensor& input : inputs) input = input.defined() ? alias(input) : input;
    Tensors outputs = function_.call(inputs);
    // A view's node may be made on first use, and that has to be within the run.
    for (const Tensor& output : outputs) {
      if (output.defined()) edge_of(impl(output));
    }
    return outputs;
  }

  OfTensors function_;
  std::vector<OutsideMemory> sources_;
  std::vector<std::uint64_t> parts_read_;  ///< Sorted.
  Snapshot found_;  ///< What the first run read of the tensors that it changed.
  std::vector<RandomJump> random_jumps_;
  std::uint64_t outline_ = 0;
  std::uint64_t structure_ = 0;
  std::uint64_t numbers_ = 0;
  std::vector<Port> ports_;  ///< What its segment's outputs stand for; empty if it has none.
  std::vector<std::size_t> staying_savers_;  ///< By `FromRecipe::position`, which saver that is.
  bool autocast_ = autocast_enabled;
};

}  // namespace

Tensors run_checkpoint(OfTensors function, const Tensors& inputs) {
  if (!grad_enabled) return function.call(inputs);
  const Ref<Checkpoint> recipe(new Checkpoint(std::move(function), inputs));
  return recipe->first_run(inputs);
}

}  // namespace spool::detail
