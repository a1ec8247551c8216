#include "core/fork.hpp"
#include "dispatch/dispatch.hpp"
#include "dispatch/recent_kernels.hpp"
#include "program/trace.hpp"
#include "tape/op_node.hpp"

#include <spool/factories.hpp>
#include <spool/fuse.hpp>

#include <optional>

namespace spool::detail {
namespace {

constinit std::mutex cache_mutex;
constinit RecentKernels* cache = nullptr;  // Never freed, as a static's destructor may fuse.
const bool survives_fork = hold_across_fork<cache_mutex>();

/// Functions that run the same ops share a kernel, whatever lambda they are.
Ref<SharedKernel> kernel_of(const Graph& graph) {
  const std::uint64_t hash = graph.hash();
  {
    const std::lock_guard lock(cache_mutex);
    if (cache == nullptr) cache = new RecentKernels;
    if (Ref<SharedKernel> found = cache->find(graph, hash)) return found;
  }
  // Kernels are made and freed outside the lock. Threads that race may each make one.
  Ref kernel(new SharedKernel("fuse", graph));
  RecentKernels::Kernels evicted;
  const std::lock_guard lock(cache_mutex);
  evicted = cache->insert(kernel, hash);
  return kernel;
}

}  // namespace

struct Recording::State {
  State() {
    graph.nodes.reserve(1024 / sizeof(GraphNode));
    arguments.tensors.reserve(8);
    arguments.scalars.reserve(8);
  }

  static void* operator new(std::size_t bytes) { return Pool::allocate(bytes); }
  static void operator delete(void* state, std::size_t bytes) { Pool::release(state, bytes); }

  /// Ends the recording.
  Invocation finish() {
    trace.reset();
    inputs.reserve(arguments.tensors.size());
    for (const Tensor& tensor : arguments.tensors) inputs.push_back(&tensor);
    shared = kernel_of(graph);
    for (const GraphNode& node : graph.nodes) {
      if (node.prim != Prim::input) continue;
      const View& input = impl(*inputs[node.index]);
      if (input.dtype != node.dtype || input.shape.empty() != (node.kind == Kind::zero_dim))
        fail("fuse", "set_data changed the dtype or shape of a tensor that the function had used");
    }
    return invocation(shared->kernel, arguments.scalars);
  }

  /// A call of the function's kernel, or of one that is derived from it.
  Invocation invocation(const Kernel& kernel, std::span<const Scalar> scalars) const {
    return {.kernel = kernel, .inputs = inputs, .scalars = scalars, .owner = shared.get()};
  }

  Graph graph;
  Arguments arguments;
  std::optional<Trace> trace{std::in_place, graph, &arguments};
  Vector<const Tensor*> inputs;
  Ref<SharedKernel> shared;
  bool keeps_arguments_apart = false;
};

Recording::Recording() : state_(new State) {}

Recording::~Recording() { delete state_; }

Expr Recording::input(const Tensor& tensor) {
  impl(tensor, "fuse");
  const Expr value = state_->trace->new_input(tensor);
  if (state_->keeps_arguments_apart) state_->arguments.apart = first(state_->graph.input_count);
  return value;
}

void Recording::keep_arguments_apart() { state_->keeps_arguments_apart = true; }

void Recording::run(std::span<const Total> results, std::span<Tensor> outputs) {
  for (const Total& result : results) state_->trace->output(result.value, result.reduce);
  const Invocation call = state_->finish();
  const std::vector<Mask>& reads = call.kernel.output_reads;
  const auto spans_as_first = [&](Mask inputs) {
    return inputs == reads[0] || broadcast_shape(call, inputs) == broadcast_shape(call, reads[0]);
  };
  if (std::all_of(reads.begin(), reads.end(), spans_as_first)) return evaluate(call, outputs);
  // Results of different shapes cannot share a loop.
  for (std::size_t k = 0; k < outputs.size(); ++k)
    outputs[k] = evaluate(state_->invocation(call.kernel.only_output(k), call.scalars));
}

void Recording::assign(std::span<const Total> results, std::span<const Tensor> targets) {
  constexpr std::string_view op = "assign";
  if (results.size() != targets.size())
    fail(op, "the function has ", results.size(), " results, but there are ", targets.size(),
         " targets");
  for (std::size_t k = 0; k < targets.size(); ++k) {
    const View& target = impl(targets[k], op);
    const View& lead = impl(targets[0]);
    if (results[k].reduce != Reduce::none)
      fail(op, "a sum or mean cannot be assigned; call the function");
    if (target.shape != lead.shape)
      fail(op, "the targets have different shapes, ", lead.shape, " and ", target.shape);
    check_same_device(op, lead, target);
    const DType dtype = results[k].value.dtype();
    if (!can_store(dtype, target.dtype))
      fail(op, "result ", k, " has dtype ", dtype, ", which cannot be stored in ", target.dtype);
    for (std::size_t other = 0; other < k; ++other) {
      if (may_overlap(impl(targets[other]), target))
        fail(op, "targets ", other, " and ", k, " overlap in memory");
    }
    prepare_write(op, targets[k]);
    state_->trace->output(state_->trace->cast(results[k].value, target.dtype));
  }
  const Invocation call = state_->finish();
  const Vector<Tensor>& inputs = state_->arguments.tensors;
  if (std::any_of(targets.begin(), targets.end(),
                  [](const Tensor& each) { return write_changes_history(impl(each)); }) ||
      std::any_of(inputs.begin(), inputs.end(), wants_grad)) {
    fail(op, "a tensor requires a gradient, and assign is not recorded; call it under NoGrad");
  }
  evaluate_into(call, targets);
}

ValueAndGrad Recording::differentiate(const Total& result,
                                      std::span<const Tensor* const> arguments) {
  constexpr std::string_view op = "value_and_grad";
  if (result.reduce == Reduce::none) fail(op, "the function must end in sum or mean");
  check_dtype(op, result.value.dtype(), dtypes::floating);
  state_->trace->output(result.value, result.reduce);
  const Invocation forward = state_->finish();
  const Shape shape = broadcast_shape(forward, forward.kernel.reads);

  // The arguments are the first inputs, in order; tensors that the function captured follow.
  Mask wanted = 0;
  Mask summed = 0;
  for (std::size_t i = 0, next = 0; i < arguments.size(); ++i) {
    if (arguments[i] == nullptr) continue;
    const View& view = impl(*arguments[i]);
    const std::size_t input = next++;
    if (!has(forward.kernel.differentiable, input)) continue;
    wanted |= bit(input);
    if (view.numel == 1 && view.shape != shape && !is_complex(view.dtype)) summed |= bit(input);
  }

  const GradMode mode(false);
  const Kernel& kernel = forward.kernel.with_gradients(wanted, summed);
  Vector<Scalar> scalars = state_->arguments.scalars;
  scalars.emplace_back(count_elements(shape));
  Vector<Tensor> outputs(kernel.program.outputs.size());
  evaluate(state_->invocation(kernel, scalars), outputs);

  ValueAndGrad answer{outputs[0], std::vector<Tensor>(arguments.size())};
  for (std::size_t i = 0, input = 0, output = 1; i < arguments.size(); ++i) {
    if (arguments[i] == nullptr) continue;
    const Shape own = arguments[i]->shape();
    if (has(wanted, input))
      answer.grads[i] = as_result(has(summed, input) ? outputs[output++].reshape(own)
                                                     : sum_to(outputs[output++], own));
    if (!has(wanted, input++) && is_differentiable(arguments[i]->dtype()))
      answer.grads[i] = zeros_like(*arguments[i]);
  }
  return answer;
}

}  // namespace spool::detail
