// Records the launches of a step on a GPU as a graph, and replays that.
#include "core/log.hpp"
#include "dispatch/apply.hpp"

#include <spool/capture.hpp>
#include <spool/factories.hpp>

#include <map>
#include <mutex>
#include <unordered_set>

namespace spool::detail {
namespace {

/// A step as recorded for one set of argument shapes.
struct StepGraph {
  struct Feed {
    std::size_t offset;
    std::function<void(void*)> produce;
  };

  /// A leaf's gradient is an input and a result of the graph, though no argument names it.
  struct LeafGradient {
    Ref<Leaf> leaf;
    bool is_read;  ///< False if the step starts by dropping it.
    Tensor before;
    Tensor after;

    /// Whether the graph can start from the present gradient. One that it adds to can be zeros.
    bool fits() const {
      if (!is_read || leaf->grad().defined() == before.defined()) return true;
      return before.defined() && after.defined() && !same_tensor(before, after);
    }
  };

  void uses(Device other) {
    if (other == device || std::exchange(leaves_device, true)) return;
    log_event(LogLevel::warning, "a step captured on ", device, " works on ", other,
              " too, so it runs without a graph");
  }

  Device device;
  bool warmed_up = false;
  /// It uses a second GPU, or changes something on the CPU. No graph could do that again.
  bool leaves_device = false;
  std::unique_ptr<Replay> replay;
  Tensors arguments;
  Tensors results;
  /// All fed values share one buffer, which the first run sizes, so a replay needs one upload.
  std::size_t fed_bytes = 0;
  Tensor fed;
  std::vector<Feed> feeds;
  std::vector<Ref<Storage>> written;
  std::vector<LeafGradient> gradients;
  std::map<std::shared_ptr<const bool>, bool> flags;  ///< With the values that the step saw.
};

/// Watches the step's first, eager run, or its recording.
class InStep final : Observer {
 public:
  InStep(StepGraph& graph, bool recording) : graph_(graph), recording_(recording) {
    graph.fed_bytes = 0;
    graph.feeds.clear();
    graph.written.clear();
    graph.gradients.clear();
    graph.flags.clear();
  }
  ~InStep() override {
    detach();
    for (auto& each : graph_.gradients) {
      // Recording computes nothing, so the leaves go back to the gradients that they had.
      each.after = recording_ ? each.leaf->exchange_grad(each.before) : each.leaf->grad();
      if (!each.is_read) each.before = {};
    }
  }

 private:
  bool replays() const override { return true; }

  void allocated(const View& tensor) override {
    temporaries_.insert(tensor.storage.get());
    read(tensor);
  }
  void read(const View& input) override {
    if (input.device.is_cuda()) graph_.uses(input.device);
  }
  /// Each replay bumps the version of what the step writes, as the eager write does.
  void wrote(const View& output) override {
    if (!output.storage->is_borrowed() && temporaries_.contains(output.storage.get())) return;
    graph_.uses(output.device);
    if (recording_ && std::ranges::count(graph_.written, output.storage) == 0)
      graph_.written.push_back(output.storage);
  }

  void note_gradient(Leaf& leaf, const Tensor& gradient, bool is_read) {
    if (gradient.defined()) graph_.uses(gradient.device());
    const auto is_noted = [&](const auto& each) { return each.leaf.get() == &leaf; };
    if (std::ranges::none_of(graph_.gradients, is_noted))
      graph_.gradients.push_back({Ref<Leaf>::share(&leaf), is_read, gradient, {}});
  }
  void read_gradient(Leaf& leaf, const Tensor& gradient) override {
    note_gradient(leaf, gradient, true);
  }
  void will_replace_gradient(Leaf& leaf, const Tensor& gradient) override {
    note_gradient(leaf, gradient, false);
  }

  void read_flag(const std::shared_ptr<const bool>& flag) override {
    graph_.flags.emplace(flag, *flag);
  }
  void will_change_host_state(std::string_view op) override {
    fail(op, "replays of a captured step would skip this call; make it between steps");
  }
  void will_transfer(std::string_view op, Device device) override {
    if (device.is_cuda())
      fail(op,
           "a captured step cannot read or write GPU memory from the host, or from another GPU; "
           "return the tensor from "
           "the step, or pass it in");
  }

  Tensor feed(Device device, DType dtype, std::int64_t count,
              const std::function<void(void*)>& produce) override {
    graph_.uses(device);
    if (device != graph_.device) return {};
    const std::size_t offset = graph_.fed_bytes;
    graph_.fed_bytes += ceil_div(count_elements({count}) * element_size(dtype), 16) * 16;
    if (!recording_) return {};
    View view = impl(graph_.fed);
    if (graph_.fed_bytes > view.bytes())
      fail("capture",
           "the step did more on its second call than on its first; each call must run the same "
           "ops");
    graph_.feeds.push_back({offset, produce});
    view.data += offset;
    view.dtype = dtype;
    return make_tensor(view.repacked({count}));
  }

  StepGraph& graph_;
  bool recording_;
  /// What the step allocated. Holding those in `written` would keep their memory from reuse.
  std::unordered_set<const Storage*> temporaries_;
};

using Step = std::function<Tensors(const Tensors&)>;

/// Gives the step's results, off the tape.
Tensors run_step(const Step& step, const Tensors& arguments, StepGraph& graph) {
  Tensors results = step(arguments);
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    graph.uses(result.device());
    result = result.detach();
  }
  return results;
}

void record_step(StepGraph& graph, const Tensors& arguments, const Step& step) {
  graph.arguments.clear();
  for (const Tensor& argument : arguments)
    graph.arguments.push_back(allocate(argument.shape(), argument.dtype(), graph.device));
  graph.fed = allocate({static_cast<std::int64_t>(graph.fed_bytes)}, uint8, graph.device);
  // A graph that adds to a gradient serves both with and without one, so that is what is recorded.
  for (const auto& each : graph.gradients) {
    if (each.before.defined() && !each.leaf->grad().defined())
      each.leaf->exchange_grad(zeros_like(each.before));
  }
  graph.warmed_up = false;  // If recording throws, the next call starts over.
  const InStep scope(graph, true);
  const fusion::GraphScope windows(graph.device);
  graph.replay = backend_of(graph.device).capture([&] {
    graph.results = run_step(step, graph.arguments, graph);
    fusion::finish_all(graph.device, "capture");
  });
  log_event(LogLevel::info, graph.device, ": captured a step of ", arguments.size(), " arguments");
}

Tensors replay_step(StepGraph& graph, const Tensors& arguments) {
  const OpScope scope("captured step");
  const GradMode mode(false);
  for (std::size_t i = 0; i < arguments.size(); ++i) graph.arguments[i].copy_(arguments[i]);
  for (const auto& each : graph.gradients) {
    if (!each.before.defined()) continue;
    const Tensor present = each.leaf->grad();
    present.defined() ? each.before.copy_(present) : each.before.zero_();
  }
  if (!graph.feeds.empty()) {
    std::vector<std::byte> values(impl(graph.fed).bytes());
    for (const StepGraph::Feed& feed : graph.feeds) feed.produce(&values[feed.offset]);
    launch(task::Upload{values.data(), impl(graph.fed)});
  }
  fusion::finish_all(graph.device, "capture");
  graph.replay->launch();
  for (const auto& each : graph.gradients) {
    if (each.after.defined()) impl(each.after).storage->bump_version();
    each.leaf->exchange_grad(each.after);
  }
  for (const Ref<Storage>& storage : graph.written) {
    storage->bump_version();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (impl(graph.arguments[i]).storage == storage) arguments[i].copy_(graph.arguments[i]);
    }
  }
  // Copies, because the next replay overwrites the graph's own results.
  Tensors results = graph.results;
  for (Tensor& result : results) result = result.defined() ? result.clone() : result;
  scope.finish(results);
  return results;
}

}  // namespace

struct StepGraphs::State {
  std::mutex mutex;
  std::map<std::vector<std::int64_t>, StepGraph> graphs;
};

StepGraphs::StepGraphs() : state_(std::make_shared<State>()) {}

Tensors StepGraphs::run(const Tensors& arguments, const Step& step) const {
  const auto on_gpu = std::find_if(arguments.begin(), arguments.end(), [](const Tensor& each) {
    return impl(each, "capture").device.is_cuda();
  });
  if (on_gpu == arguments.end() || Observer::replaying() != nullptr) return step(arguments);

  std::vector<std::int64_t> key{on_gpu->device().index(), grad_enabled ? 1 : 0,
                                autocast_enabled ? 1 : 0, allows_tf32 ? 1 : 0};
  for (const Tensor& argument : arguments) {
    const View& view = impl(argument, "capture");
    check_same_device("capture", impl(*on_gpu), view);
    if (wants_grad(argument))
      fail("capture",
           "an argument requires a gradient, which a replay could not give it; let the step "
           "capture that tensor by reference");
    key.push_back(-1 - static_cast<std::int64_t>(view.dtype));
    key.insert(key.end(), view.shape.begin(), view.shape.end());
  }

  const std::lock_guard lock(state_->mutex);
  StepGraph& graph = state_->graphs[key];
  graph.device = on_gpu->device();
  if (graph.leaves_device) {
    graph.replay = nullptr;
    return run_step(step, arguments, graph);
  }
  const auto has_changed = [](const auto& flag) { return *flag.first != flag.second; };
  if (std::ranges::any_of(graph.flags, has_changed) ||
      !std::ranges::all_of(graph.gradients, &StepGraph::LeafGradient::fits)) {
    graph.replay = nullptr;
    graph.warmed_up = false;
  }
  if (!graph.replay && !graph.warmed_up) {
    // An eager run first: it makes state that is created on first use, such as an optimizer's.
    const InStep scope(graph, false);
    Tensors results = run_step(step, arguments, graph);
    graph.warmed_up = true;
    return results;
  }
  if (!graph.replay) record_step(graph, arguments, step);
  return replay_step(graph, arguments);
}

}  // namespace spool::detail
