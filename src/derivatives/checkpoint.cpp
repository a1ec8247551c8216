// Activation checkpointing. The function's nodes go on the tape as ever, and only lose what they
// saved, so hooks, captured parameters, `grad` and `create_graph` need nothing special.
#include "derivatives/common.hpp"
#include "ops/step.hpp"

#include <unordered_map>
#include <unordered_set>

namespace spool::detail {
namespace {

constexpr std::string_view op = "checkpoint";

/// Memory from outside the function that it read, such as a parameter's.
struct Source {
  Ref<Storage> storage;
  std::uint64_t version;
  Shape shape;
  DType dtype;

  bool changed() const { return storage->version() != version; }
  bool operator==(const Source& other) const { return storage == other.storage; }
};

/// Throws if the second run read a look-alike in place of a source of the first, as it does once a
/// variable that it captured by reference has been rebound.
void check_not_replaced(const std::vector<Source>& first, const std::vector<Source>& second) {
  const auto lacks = [](const std::vector<Source>& sources, const Source& source) {
    return std::find(sources.begin(), sources.end(), source) == sources.end();
  };
  for (const Source& old : first) {
    const auto replaces_it = [&](const Source& each) {
      return each.shape == old.shape && each.dtype == old.dtype && lacks(first, each);
    };
    if (lacks(second, old) && std::any_of(second.begin(), second.end(), replaces_it))
      fail(op, "the function read another tensor of shape ", old.shape,
           " in backward than in forward; pass it as an argument");
  }
}

/// Notes the nodes and the sources of one run of the function.
class Run final : public Observer {
 public:
  void entered_tape(Node& node) override { nodes_.push_back(Ref<Node>::share(&node)); }
  void allocated(const Tensor& tensor) override { own_.insert(impl(tensor).storage.get()); }
  void read(const View& input) override {
    if (!own_.contains(input.storage.get()) && !sources_.contains(input.storage.get()))
      sources_[input.storage.get()] = {input.storage, input.storage->version(), input.shape,
                                       input.dtype};
  }

  /// Ends the run, and gives the nodes that hold saved tensors.
  std::vector<Ref<Node>> take_savers() {
    detach();
    std::erase_if(nodes_, [](const Ref<Node>& node) {
      return std::none_of(node->slots.begin(), node->slots.end(),
                          [](const Slot& slot) { return static_cast<bool>(slot.value.storage); });
    });
    return std::move(nodes_);
  }

  /// Without those that the function itself writes, such as running statistics.
  std::vector<Source> sources() const {
    std::vector<Source> sources;
    for (const auto& [storage, source] : sources_) {
      if (!source.changed() && !storage->unique()) sources.push_back(source);
    }
    return sources;
  }

 private:
  std::vector<Ref<Node>> nodes_;
  std::unordered_set<const Storage*> own_;
  std::unordered_map<const Storage*, Source> sources_;
};

/// All that must be the same in two runs for one's saved tensors to serve the other's nodes.
std::string outline(const std::vector<Ref<Node>>& nodes) {
  std::ostringstream text;
  for (const Ref<Node>& node : nodes) {
    text << node->name;
    for (const Slot& slot : node->slots) {
      if (slot.saved) text << slot.value.shape << slot.value.dtype << slot.value.device;
      text << ',';
    }
  }
  return text.str();
}

void check_not_captured() {
  if (in_captured_step())
    fail(op,
         "a function that draws random numbers cannot be run again inside capture; draw them "
         "outside the function, and pass them in");
}

/// Slots: the inputs.
class Checkpoint final : public Recipe {
 public:
  Checkpoint(OfTensors function, const Tensors& inputs)
      : Recipe(op), function_(std::move(function)) {
    std::vector<Use> uses;
    for (const Tensor& input : inputs) uses.push_back(save(input));
    connect(*this, uses);
  }

  Tensors first_run(const Tensors& inputs) {
    const RandomPosition start = random_position();
    Run run;
    const Tensors outputs = call(inputs);
    const std::vector<Ref<Node>> savers = run.take_savers();
    if (savers.empty()) return outputs;

    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].saved && slots[i].value.storage->version() != slots[i].version)
        fail(op, "the function modified input ", i,
             " in place, so it cannot be run again; let it clone the input");
    }
    if (random_position() != start) {
      check_not_captured();
      random_start_ = start;
    }
    outline_ = outline(savers);
    for (std::size_t k = 0; k < savers.size(); ++k) {
      savers[k]->extend().recipe = Ref<Node>::share(this);
      savers[k]->extras->position = k;
      savers[k]->free_saved();
    }
    sources_ = sources_of(run);
    return outputs;
  }

  std::vector<Vector<Slot>> recompute() override {
    check_saved();
    for (const Source& source : sources_) {
      if (source.changed())
        fail("backward", "a tensor of shape ", source.shape,
             " that a checkpoint's function read has since been modified in place");
    }
    std::optional<RandomReplay> replay;
    if (random_start_) {
      check_not_captured();
      replay.emplace(*random_start_);
    }
    const GradMode mode(true);
    const Autocast precision(autocast_);
    Tensors inputs;
    for (const Slot& slot : slots) {
      inputs.push_back(slot.saved ? make_tensor(slot.value) : Tensor());
      if (slot.edge) inputs.back().requires_grad_();
    }
    Run run;
    call(inputs);
    const std::vector<Ref<Node>> savers = run.take_savers();
    if (outline(savers) != outline_)
      fail(op, "the function ran other ops in backward than in forward; it must do the same twice");
    check_not_replaced(sources_, sources_of(run));

    // Copies: the function may have kept some of these nodes.
    std::vector<Vector<Slot>> saved;
    for (const Ref<Node>& node : savers) {
      for (Slot& slot : saved.emplace_back(node->slots)) slot.edge = {};
    }
    return saved;
  }

 private:
  /// Without the inputs, which the slots check, and which an enclosing checkpoint can drop.
  std::vector<Source> sources_of(const Run& run) const {
    std::vector<Source> sources = run.sources();
    std::erase_if(sources, [&](const Source& source) {
      return std::any_of(slots.begin(), slots.end(),
                         [&](const Slot& slot) { return slot.value.storage == source.storage; });
    });
    return sources;
  }

  Tensors call(Tensors inputs) const {
    for (Tensor& input : inputs) input = input.defined() ? alias(input) : input;
    return function_.call(inputs);
  }

  OfTensors function_;
  std::vector<Source> sources_;
  std::optional<RandomPosition> random_start_;  ///< None if the function draws nothing.
  std::string outline_;
  bool autocast_ = autocast_enabled;
};

}  // namespace

Tensors run_checkpoint(OfTensors function, const Tensors& inputs) {
  if (!grad_enabled) return function.call(inputs);
  const Ref<Node> recipe(new Checkpoint(std::move(function), inputs));
  return static_cast<Checkpoint&>(*recipe).first_run(inputs);
}

}  // namespace spool::detail
