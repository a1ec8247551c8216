#include "dispatch/pieces.hpp"

#include "core/iteration.hpp"
#include "dispatch/apply.hpp"
#include "dispatch/recent_kernels.hpp"
#include "program/folds.hpp"

#include <spool/autograd.hpp>

namespace spool::detail {
namespace {

/// `shape`, which lacks the `folded` of `rank` dimensions, with 1 in their places.
Shape unsqueezed(const Shape& shape, Mask folded, std::size_t rank) {
  Shape result;
  std::int64_t next = std::ssize(shape) + std::popcount(folded) - static_cast<std::int64_t>(rank);
  for (std::size_t d = 0; d < rank; ++d) {
    result.push_back(has(folded, d) || next < 0 ? 1 : shape[next]);
    if (!has(folded, d)) ++next;
  }
  return result;
}

}  // namespace

bool fits_one_kernel(const Arguments& arguments, std::size_t results, std::size_t extra) {
  const std::size_t inputs = arguments.tensors.size();
  if (3 * (inputs + results + extra) <= max_operands) return true;
  const std::size_t needs = std::ranges::count_if(arguments.tensors, wants_grad);
  if (needs == 0) return inputs + results + 2 * extra <= max_operands;
  return inputs + 2 * (results + needs) + 3 * extra <= max_operands;
}

Pieces::Pieces(const Graph& graph, const Arguments& arguments)
    : graph_(graph), arguments_(arguments), shapes_(1), values_(graph.nodes.size()) {
  shapes_.reserve(8);
  shape_numbers_.reserve(graph.nodes.size());
  for (const GraphNode& node : graph.nodes) {
    // Most nodes have the shape of an operand, beside others that are 0-d.
    std::uint32_t number = 0;
    bool reads_tensor = node.prim == Prim::input;
    bool is_new = node.prim == Prim::input || node.prim == Prim::fold_call;
    for (const NodeId arg : node.args) {
      if (arg == no_node) break;
      has_inner_folds_ = has_inner_folds_ || is_fold(arg);
      reads_tensor = reads_tensor || reads_tensor_[arg];
      if (shape_numbers_[arg] == 0) continue;
      is_new = is_new || (number != 0 && number != shape_numbers_[arg]);
      number = shape_numbers_[arg];
    }
    if (is_new) {
      Shape shape = infer_shape(node);
      number = std::ranges::find(shapes_, shape) - shapes_.begin();
      if (number == shapes_.size()) shapes_.push_back(std::move(shape));
    }
    shape_numbers_.push_back(number);
    reads_tensor_.push_back(reads_tensor);
  }
}

Shape Pieces::infer_shape(const GraphNode& node) const {
  if (node.prim == Prim::input) return impl(arguments_.tensors[node.index]).shape;
  Shape shape;
  if (node.prim != Prim::fold_call) {
    for (const NodeId arg : node.args) {
      if (arg != no_node) shape = broadcast("fuse", shape, shape_of(arg));
    }
    return shape;
  }
  const Shape& whole = shape_of(node.args[0]);
  for (std::size_t d = 0; d < whole.size(); ++d) {
    const bool is_folded = has(node.index, d);
    if (is_folded && whole[d] == 0 && (node.op == &amax_op || node.op == &amin_op))
      fail(node.op->info.name, "a dimension of size 0 has no such element");
    if (!is_folded || node.keepdim) shape.push_back(is_folded ? 1 : whole[d]);
  }
  return shape;
}

bool Pieces::is_known(NodeId id) const {
  return graph_.nodes[id].prim == Prim::input || values_[id].defined();
}

bool Pieces::squeezes(NodeId fold) const {
  const GraphNode& node = graph_.nodes[fold];
  return !node.keepdim && !std::has_single_bit(static_cast<Mask>(node.index) + 1);
}

/// Between stages such a value takes a buffer, and so does its gradient.
bool Pieces::is_spread(NodeId arg, NodeId user) const {
  if (!has_inner_folds_ || graph_.nodes[arg].prim == Prim::input) return false;
  return is_fold(arg) || (shape_numbers_[arg] != shape_numbers_[user] && reads_tensor_[arg]);
}

bool Pieces::fits() const {
  Vector<bool> spread(graph_.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    for (const NodeId arg : graph_.nodes[id].args) {
      if (arg != no_node && is_spread(arg, id)) spread[arg] = true;
    }
  }
  return fits_one_kernel(arguments_, graph_.outputs.size(), std::ranges::count(spread, true));
}

void Pieces::cut_until_it_fits() {
  const bool is_recorded = std::ranges::any_of(arguments_.tensors, wants_grad);
  const std::size_t most = is_recorded ? 12 : has_inner_folds_ ? 30 : 60;
  Vector<bool> is_live(graph_.nodes.size());
  for (const GraphOutput& output : graph_.outputs) is_live[output.node] = true;
  for (auto id = static_cast<NodeId>(graph_.nodes.size()); id-- > 0;) {
    for (const NodeId arg : graph_.nodes[id].args) {
      if (arg != no_node && is_live[id]) is_live[arg] = true;
    }
  }
  // For each node, in order, those behind it that would be a kernel's operands or buffers.
  std::vector<std::vector<NodeId>> behind(graph_.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    const GraphNode& node = graph_.nodes[id];
    std::vector<NodeId>& own = behind[id];
    if (node.prim == Prim::input) own = {id};
    while (is_live[id] && node.args[0] != no_node) {
      own.clear();
      NodeId largest = node.args[0];
      for (const NodeId arg : node.args) {
        if (arg == no_node) break;
        own.insert(own.end(), behind[arg].begin(), behind[arg].end());
        if (is_spread(arg, id)) own.push_back(arg);
        if (behind[arg].size() > behind[largest].size()) largest = arg;
      }
      std::ranges::sort(own);
      own.erase(std::unique(own.begin(), own.end()), own.end());
      if (own.size() <= most) break;
      value_of(largest);
      behind[largest] = {largest};
    }
  }
}

Pieces::Result Pieces::place(NodeId id) const {
  const GraphNode& node = graph_.nodes[id];
  // A mean of float64 takes more than a sum, as that could overflow.
  const bool is_total = !is_known(id) && !is_complex(node.dtype) &&
                        (node.op == &sum_op || (node.op == &mean_op && node.dtype != float64 &&
                                                count_elements(shape_of(id)) == 1));
  Result result{id, is_total ? node.args[0] : id, {}};
  const Shape& own = shape_of(result.value);
  result.space.shape = &own;

  // Of the folds that the value is made from, the largest that has its shape before or after.
  Vector<bool> reached(result.value + 1);
  reached[result.value] = true;
  for (NodeId each = result.value; each >= 0; --each) {
    if (!reached[each] || is_known(each)) continue;
    const GraphNode& step = graph_.nodes[each];
    if (!is_fold(each)) {
      for (const NodeId arg : step.args) {
        if (arg != no_node) reached[arg] = true;
      }
      continue;
    }
    const Shape& whole = shape_of(step.args[0]);
    const bool spans = own == whole && !squeezes(each);
    if (!spans && own != shape_of(each)) continue;
    if (result.space.folded && count_elements(whole) <= count_elements(*result.space.shape))
      continue;
    result.space = {&whole, step.index};
    result.is_row = !spans;
    result.is_squeezed = squeezes(each);
  }
  return result;
}

Pieces::Piece Pieces::plan(const Space& space, std::span<const Result> results) const {
  const Shape& shape = *space.shape;
  const Mask folded = space.folded.value_or(0);
  // A node may be needed in two forms: lined up with the space, and with its unfolded dimensions.
  struct Use {
    bool is_needed = false;
    Expr copy;
  };
  const NodeId last = std::ranges::max(results, {}, &Result::value).value;
  Vector<std::array<Use, 2>> uses(last + 1);
  const auto use = [&](NodeId id, bool is_squeezed) -> Use& {
    return uses[id][is_squeezed ? 1 : 0];
  };
  const auto is_source = [&](NodeId id, bool is_squeezed) {
    const GraphNode& node = graph_.nodes[id];
    return is_known(id) ||
           (is_fold(id) && (space.folded != static_cast<Mask>(node.index) ||
                            shape_of(node.args[0]) != shape || squeezes(id) != is_squeezed));
  };
  for (const Result& result : results) use(result.value, result.is_squeezed).is_needed = true;
  for (NodeId id = last; id >= 0; --id) {
    for (const bool is_squeezed : {false, true}) {
      if (!use(id, is_squeezed).is_needed || is_source(id, is_squeezed)) continue;
      for (const NodeId arg : graph_.nodes[id].args) {
        if (arg != no_node) use(arg, is_squeezed && !is_fold(id)).is_needed = true;
      }
    }
  }

  Piece piece{space};
  piece.graph.nodes.reserve(last + 4);
  Trace trace(piece.graph);
  const auto number = [&](const Scalar& value) {
    piece.scalars.push_back(value);
    return trace.scalar(value.dtype());
  };
  const auto copy_of = [&](NodeId id, bool is_squeezed) {
    GraphNode node = graph_.nodes[id];
    if (node.prim == Prim::scalar) return number(arguments_.scalars[node.index]);
    if (is_source(id, is_squeezed)) {
      piece.sources.push_back({id, is_squeezed});
      const Mask spanned = broadcast_dims({}, shape) & ~broadcast_dims(shape_of(id), shape);
      const bool is_row = space.folded && (is_squeezed || (spanned & folded) == 0);
      return trace.cast(
          trace.input(node.prim == Prim::input ? node.dtype : compute_type(node.dtype), node.kind,
                      is_row),
          node.dtype);
    }
    for (NodeId& arg : node.args) {
      if (arg != no_node) arg = trace.id(use(arg, is_squeezed && !is_fold(id)).copy);
    }
    if (node.op == &mean_op) {
      std::int64_t count = 1;
      for (Mask rest = folded; rest != 0; rest &= rest - 1) count *= shape[lowest(rest)];
      node.args[1] = trace.id(number(count));
    }
    node.index = 0;
    node.keepdim = false;
    return trace.append(node);
  };
  for (NodeId id = 0; id <= last; ++id) {
    for (const bool is_squeezed : {false, true}) {
      if (use(id, is_squeezed).is_needed) use(id, is_squeezed).copy = copy_of(id, is_squeezed);
    }
  }

  for (const Result& result : results) {
    const GraphNode& node = graph_.nodes[result.node];
    const Expr value = use(result.value, result.is_squeezed).copy;
    const bool is_total = result.value != result.node, is_0d = shape_of(result.node).empty();
    trace.output(result.is_wide ? widened(value) : value,
                 {.reduce = !is_total            ? Reduce::none
                            : node.op == &sum_op ? Reduce::sum
                                                 : Reduce::mean,
                  .is_row = result.is_row,
                  .is_0d = is_0d});
    const Shape own = is_total && squeezes(result.node)
                          ? kept_shape(shape_of(result.value), node.index)
                          : shape_of(result.node);
    piece.output_shapes.push_back(
        result.is_squeezed && !is_0d ? unsqueezed(own, folded, shape.size()) : own);
  }
  return piece;
}

Tensor Pieces::value_of(NodeId id) {
  if (graph_.nodes[id].prim == Prim::input) return arguments_.tensors[graph_.nodes[id].index];
  if (!values_[id].defined()) {
    Result result = place(id);
    result.is_wide = true;
    Tensor value;
    run(result.space, {&result, 1}, {&value, 1});
    values_[id] = std::move(value);
  }
  return values_[id];
}

Vector<Tensor> Pieces::inputs_of(const Piece& piece) {
  Vector<Tensor> inputs;
  inputs.reserve(piece.sources.size());
  for (const auto& [node, is_squeezed] : piece.sources) {
    Tensor& input = inputs.emplace_back(value_of(node));
    if (is_squeezed && input.dim() != 0)
      input =
          input.reshape(unsqueezed(input.shape(), *piece.space.folded, piece.space.shape->size()));
  }
  return inputs;
}

void Pieces::launch(const Piece& piece, const Kernel& kernel, SharedKernel* owner,
                    std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  Vector<const Tensor*> pointers;
  pointers.reserve(inputs.size() + 1);
  for (const Tensor& input : inputs) pointers.push_back(&input);
  // A kernel that reads nothing still needs a device.
  if (!arguments_.tensors.empty()) pointers.push_back(arguments_.tensors.data());
  evaluate({.kernel = kernel,
            .inputs = pointers,
            .scalars = piece.scalars,
            .shape = piece.space.shape,
            .owner = owner,
            .folded = piece.space.folded.value_or(0),
            .output_shapes = piece.output_shapes.data()},
           outputs);
}

void Pieces::run(const Space& space, std::span<const Result> results, std::span<Tensor> outputs) {
  const Piece piece = plan(space, results);
  const Ref<SharedKernel> shared = kernel_of(piece.graph);
  launch(piece, shared->kernel, shared.get(), inputs_of(piece), outputs);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (impl(outputs[k]).shape == shape_of(results[k].node)) continue;
    outputs[k] = outputs[k].reshape(shape_of(results[k].node));
    take_ownership(outputs[k]);
  }
}

void Pieces::run(std::span<Tensor> outputs) {
  const bool shares_kernels = fits();
  if (!shares_kernels) cut_until_it_fits();
  Vector<Result> results;
  for (const GraphOutput& output : graph_.outputs) results.push_back(place(output.node));
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].defined()) continue;
    Space space = results[k].space;
    Vector<Result> together{results[k]};
    Vector<std::size_t> places{k};
    for (std::size_t other = k + 1; shares_kernels && other < outputs.size(); ++other) {
      const Space& its = results[other].space;
      if (outputs[other].defined() || *its.shape != *space.shape ||
          (its.folded && space.folded && its.folded != space.folded))
        continue;
      if (its.folded) space = its;
      together.push_back(results[other]);
      places.push_back(other);
    }
    Vector<Tensor> values(together.size());
    run(space, together, values);
    for (std::size_t i = 0; i < places.size(); ++i) outputs[places[i]] = std::move(values[i]);
  }
}

std::optional<ValueAndGrad> Pieces::run_with_gradients(std::size_t count) {
  if (arguments_.tensors.size() + count >= max_operands / (has_inner_folds_ ? 2 : 1) || !fits())
    return {};
  const Result result = place(graph_.outputs[0].node);
  Piece piece = plan(result.space, {&result, 1});
  const auto is_plain = [&](Source source) { return !source.is_squeezed && is_known(source.node); };
  if (!std::ranges::all_of(piece.sources, is_plain)) return {};

  const Ref<SharedKernel> shared = kernel_of(piece.graph);
  const Vector<Tensor> inputs = inputs_of(piece);
  const Shape& shape = *piece.space.shape;
  const Shape rows = kept_shape(shape, piece.space.folded.value_or(0));
  const auto argument_of = [&](std::size_t i) -> std::size_t {
    return graph_.nodes[piece.sources[i].node].index;
  };
  Mask wanted = 0, summed = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (argument_of(i) >= count || !has(shared->kernel.differentiable, i)) continue;
    const Shape& space = has(shared->kernel.row_inputs, i) ? rows : shape;
    wanted |= bit(i);
    if (is_summed(impl(inputs[i]), space)) summed |= bit(i);
    piece.output_shapes.push_back(has(summed, i) ? inputs[i].shape() : space);
  }
  piece.scalars.insert(piece.scalars.end(), {count_elements(shape), count_elements(rows)});
  Vector<Tensor> outputs(piece.output_shapes.size());
  launch(piece, shared->kernel.with_gradients(wanted, summed), shared.get(), inputs, outputs);

  ValueAndGrad answer{outputs[0], std::vector<Tensor>(count)};
  for (std::size_t k = 1; wanted != 0; wanted &= wanted - 1, ++k)
    answer.grads[argument_of(lowest(wanted))] =
        as_result(sum_to(outputs[k], inputs[lowest(wanted)].shape()));
  return answer;
}

ValueAndGrad value_and_gradients(const Graph& graph, Arguments& arguments, std::size_t count) {
  if (auto answer = Pieces(graph, arguments).run_with_gradients(count)) return std::move(*answer);
  // Several kernels go on a tape of their own.
  const GradMode mode(true);
  std::vector<Tensor> leaves;
  for (std::size_t i = 0; i < arguments.tensors.size(); ++i) {
    Tensor& input = arguments.tensors[i] = arguments.tensors[i].detach();
    if (i < count && is_differentiable(input.dtype())) leaves.push_back(input.requires_grad_());
  }
  Tensor value;
  Pieces(graph, arguments).run({&value, 1});
  ValueAndGrad answer{value.detach(), std::vector<Tensor>(count)};
  if (!value.requires_grad()) return answer;
  std::vector<Tensor> grads = grad({value}, leaves, {.allow_unused = true});
  for (std::size_t i = 0, next = 0; i < count; ++i) {
    if (arguments.tensors[i].requires_grad()) answer.grads[i] = std::move(grads[next++]);
  }
  return answer;
}

}  // namespace spool::detail
