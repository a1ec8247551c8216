#include "dispatch/apply.hpp"
#include "dispatch/pieces.hpp"
#include "dispatch/recent_kernels.hpp"

#include <spool/factories.hpp>
#include <spool/fuse.hpp>

#include <optional>

namespace spool::detail {

struct Recording::State {
  State() {
    graph.nodes.reserve(1024 / sizeof(GraphNode));
    arguments.tensors.reserve(8);
    arguments.scalars.reserve(8);
  }

  static void* operator new(std::size_t bytes) { return Pool::allocate(bytes); }
  static void operator delete(void* state, std::size_t bytes) { Pool::release(state, bytes); }

  /// Ends the recording. True if the graph is a kernel as it stands: it has no fold, and is small.
  bool finish() {
    trace.reset();
    bool has_fold = false;
    for (const GraphNode& node : graph.nodes) {
      has_fold = has_fold || node.prim == Prim::fold_call;
      if (node.prim != Prim::input) continue;
      const View& input = impl(arguments.tensors[node.index]);
      if (input.dtype != node.dtype || input.shape.empty() != (node.kind == Kind::zero_dim))
        fail("fuse", "set_data changed the dtype or shape of a tensor that the function had used");
    }
    return !has_fold && fits_one_kernel(arguments, graph.outputs.size());
  }

  /// A call of the graph as one kernel.
  Invocation invocation() {
    inputs.reserve(arguments.tensors.size());
    for (const Tensor& tensor : arguments.tensors) inputs.push_back(&tensor);
    shared = kernel_of(graph);
    return {.kernel = shared->kernel,
            .inputs = inputs,
            .scalars = arguments.scalars,
            .owner = shared.get()};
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
  if (state_->keeps_arguments_apart) state_->arguments.apart = state_->graph.input_count;
  return value;
}

void Recording::keep_arguments_apart() { state_->keeps_arguments_apart = true; }

void Recording::run(std::span<const Expr> results, std::span<Tensor> outputs) {
  for (const Expr result : results) state_->trace->output(result);
  if (state_->finish()) {
    const Invocation call = state_->invocation();
    const std::vector<Mask>& reads = call.kernel.output_reads;
    const auto spans_as_first = [&](Mask inputs) {
      return inputs == reads[0] || broadcast_shape(call, inputs) == broadcast_shape(call, reads[0]);
    };
    if (std::all_of(reads.begin(), reads.end(), spans_as_first)) return evaluate(call, outputs);
  }
  Pieces(state_->graph, state_->arguments).run(outputs);
}

void Recording::assign(std::span<const Expr> results, std::span<const Tensor> targets) {
  constexpr std::string_view op = "assign";
  if (results.size() != targets.size())
    fail(op, "the function has ", results.size(), " results, but there are ", targets.size(),
         " targets");
  for (std::size_t k = 0; k < targets.size(); ++k) {
    const View& target = impl(targets[k], op);
    const View& lead = impl(targets[0]);
    if (target.shape != lead.shape)
      fail(op, "the targets have different shapes, ", lead.shape, " and ", target.shape);
    check_same_device(op, lead, target);
    const DType dtype = results[k].dtype();
    if (!can_store(dtype, target.dtype))
      fail(op, "result ", k, " has dtype ", dtype, ", which cannot be stored in ", target.dtype);
    for (std::size_t other = 0; other < k; ++other) {
      if (may_overlap(impl(targets[other]), target))
        fail(op, "targets ", other, " and ", k, " overlap in memory");
    }
    prepare_write(op, targets[k]);
    state_->trace->output(state_->trace->cast(results[k], target.dtype));
  }
  const bool is_one_kernel = state_->finish();
  const Vector<Tensor>& inputs = state_->arguments.tensors;
  if (std::any_of(targets.begin(), targets.end(),
                  [](const Tensor& each) { return write_changes_history(impl(each)); }) ||
      std::any_of(inputs.begin(), inputs.end(), wants_grad)) {
    fail(op, "a tensor requires a gradient, and assign is not recorded; call it under NoGrad");
  }
  if (is_one_kernel) return evaluate_into(state_->invocation(), targets);
  // Later kernels may read a target, so none is written until all have run.
  Vector<Tensor> values(targets.size());
  Pieces(state_->graph, state_->arguments).run(values);
  for (const Tensor& value : values) {
    check_same_device(op, impl(targets[0]), impl(value));
    if (!broadcasts_to(value.shape(), targets[0].shape()))
      fail(op, "shape ", value.shape(), " does not broadcast to the target's shape ",
           targets[0].shape());
  }
  for (std::size_t k = 0; k < targets.size(); ++k) write(op, targets[k], values[k]);
}

ValueAndGrad Recording::differentiate(const Expr& result,
                                      std::span<const Tensor* const> arguments) {
  constexpr std::string_view op = "value_and_grad";
  if (state_->trace->node(result).kind == Kind::tensor)
    fail(op, "the function must end in sum or mean, or in another 0-d result");
  check_dtype(op, result.dtype(), dtypes::floating);
  state_->trace->output(result);
  state_->finish();

  // The arguments are the first inputs, in order; tensors that the function captured follow.
  const std::size_t count = state_->arguments.apart;
  const GradMode mode(false);
  auto [value, grads] = value_and_gradients(state_->graph, state_->arguments, count);
  ValueAndGrad answer{std::move(value), std::vector<Tensor>(arguments.size())};
  for (std::size_t i = 0, input = 0; i < arguments.size(); ++i) {
    if (arguments[i] == nullptr) continue;
    answer.grads[i] = std::move(grads[input++]);
    if (!answer.grads[i].defined() && is_differentiable(arguments[i]->dtype()))
      answer.grads[i] = zeros_like(*arguments[i]);
  }
  return answer;
}

}  // namespace spool::detail
