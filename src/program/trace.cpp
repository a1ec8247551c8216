#include "program/trace.hpp"

#include "core/check.hpp"
#include "core/dtype.hpp"
#include "core/iteration.hpp"
#include "program/folds.hpp"
#include "tape/tensor_impl.hpp"

#include <algorithm>
#include <optional>

namespace spool::detail {
namespace {

SPOOL_THREAD_LOCAL Trace* innermost = nullptr;
SPOOL_THREAD_LOCAL std::uint32_t traces_begun = 0;

[[noreturn]] void fail_outside_trace() {
  fail("Expr", "a traced value is valid only inside the fused function or functor that made it");
}

/// PyTorch's rule: the weaker operand counts only if it is of a higher category.
DType combine(DType strong, DType weak) {
  if (is_complex(weak) && is_floating_point(strong)) return complex_type(strong);
  return can_store(weak, strong) ? strong : weak;
}

DType precision_of(const GraphNode& call) {
  return real_type(call.dtype) == float64 ? float64 : float32;
}

DType result_type(Promotion promotion, DType operands) {
  if (promotion == Promotion::comparison) return boolean;
  if (promotion == Promotion::complex_valued) return complex_type(operands);
  return promotion == Promotion::real_valued ? real_type(operands) : operands;
}

}  // namespace

Trace::Trace(Graph& graph, Arguments* arguments)
    : graph_(graph),
      arguments_(arguments),
      outer_(std::exchange(innermost, this)),
      serial_(++traces_begun),
      default_real_(arguments != nullptr ? default_type() : float32) {}

Trace::~Trace() { innermost = outer_; }

Trace& Trace::current() {
  if (innermost == nullptr) fail_outside_trace();
  return *innermost;
}

NodeId Trace::id(Expr value) const {
  if (!defined(value)) fail("Expr", "a default-constructed Expr has no value");
  if (value.trace_ != serial_ || static_cast<std::size_t>(value.node_) >= graph_.nodes.size())
    fail_outside_trace();
  return value.node_;
}

Expr Trace::expr(NodeId id) const {
  Expr value;
  value.trace_ = serial_;
  value.node_ = id;
  return value;
}

Expr Trace::append(GraphNode node) {
  if (node.prim != Prim::input) {
    node.is_row = node.prim == Prim::fold_call || std::ranges::all_of(node.args, [&](NodeId arg) {
                    return arg == no_node || graph_.nodes[arg].is_row;
                  });
  }
  graph_.nodes.push_back(node);
  return expr(static_cast<NodeId>(graph_.nodes.size() - 1));
}

Expr Trace::input(DType dtype, Kind kind, bool is_row) {
  // A fused function may have more, as it is split before it becomes a kernel.
  if (graph_.input_count == max_operands && arguments_ == nullptr)
    fail("fuse", "a kernel takes at most ", max_operands, " tensors, gradients included");
  return append({.prim = Prim::input,
                 .dtype = dtype,
                 .kind = kind,
                 .is_row = is_row,
                 .index = static_cast<std::int32_t>(graph_.input_count++)});
}

Expr Trace::scalar(DType dtype) {
  return append({.prim = Prim::scalar,
                 .dtype = dtype,
                 .kind = Kind::scalar,
                 .index = static_cast<std::int32_t>(graph_.scalar_count++)});
}

Expr Trace::number(const Scalar& value) {
  if (arguments_ != nullptr) {
    arguments_->scalars.push_back(value);
    return scalar(value.dtype());
  }
  graph_.constants.push_back(value);
  return append({.prim = Prim::constant,
                 .dtype = value.dtype(),
                 .kind = Kind::scalar,
                 .index = static_cast<std::int32_t>(graph_.constants.size() - 1)});
}

Expr Trace::tensor(const Tensor& value) {
  if (arguments_ == nullptr)
    fail("elementwise", "an op's functor cannot use a Tensor; make it an input");
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    const GraphNode& node = graph_.nodes[i];
    if (node.prim == Prim::input && std::cmp_greater_equal(node.index, arguments_->apart) &&
        same_tensor(arguments_->tensors[node.index], value))
      return expr(static_cast<NodeId>(i));
  }
  return new_input(value);
}

Expr Trace::new_input(const Tensor& value) {
  const Expr result = input(value.dtype(), value.dim() == 0 ? Kind::zero_dim : Kind::tensor);
  arguments_->tensors.push_back(value);
  return result;
}

Expr Trace::primitive(Prim prim, DType dtype, std::span<const Expr> operands) {
  GraphNode result{.prim = prim, .dtype = dtype, .kind = Kind::zero_dim};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    result.args[i] = id(operands[i]);
    result.kind = std::max(result.kind, graph_.nodes[result.args[i]].kind);
  }
  return append(result);
}

Expr Trace::cast(Expr value, DType dtype, bool rounds) {
  const GraphNode& source = graph_.nodes[id(value)];
  if (source.dtype == dtype && source.kind != Kind::scalar) return value;
  const Expr result = primitive(Prim::cast, dtype, {&value, 1});
  graph_.nodes.back().rounds = rounds && is_narrow(dtype);
  return result;
}

DType Trace::promoted_type(std::span<const Expr> operands, bool all_scalars) const {
  std::array<std::optional<DType>, 3> by_kind;
  for (const Expr operand : operands) {
    const GraphNode& node = graph_.nodes[id(operand)];
    const DType dtype = node.kind == Kind::scalar && !all_scalars
                            ? default_type(node.dtype, default_real_)
                            : node.dtype;
    auto& entry = by_kind[static_cast<std::size_t>(node.kind)];
    entry = entry ? promote_types(*entry, dtype) : dtype;
  }
  DType result = boolean;
  for (const auto& stronger : by_kind) {
    if (stronger) result = combine(*stronger, result);
  }
  return result;
}

bool Trace::exceeds(Expr operand, DType dtype) const {
  const GraphNode& node = graph_.nodes[id(operand)];
  if (node.prim == Prim::constant) return !fits(graph_.constants[node.index], dtype);
  if (node.prim == Prim::scalar && arguments_ != nullptr)
    return !fits(arguments_->scalars[node.index], dtype);
  return promote_types(node.dtype, dtype) != dtype;
}

Expr Trace::call(const OpDef& op, std::span<const Expr> operands) {
  const OpInfo& info = op.info;
  GraphNode result{.op = &op, .kind = Kind::scalar};
  for (const Expr operand : operands)
    result.kind = std::max(result.kind, graph_.nodes[id(operand)].kind);

  const std::size_t skipped = info.promotion == Promotion::selection ? 1 : 0;
  if (skipped != 0 && node(operands[0]).dtype != boolean)
    fail(info.name, "the condition must be boolean, not ", node(operands[0]).dtype,
         "; compare it with 0");
  const auto promoted = operands.subspan(skipped);
  DType dtype = promoted_type(promoted, result.kind == Kind::scalar);
  if (info.promotion == Promotion::logical) dtype = boolean;
  if (info.promotion == Promotion::floating && dtype <= int64)
    dtype = result.kind == Kind::scalar ? float64 : default_real_;
  check_dtype(info.name, dtype, info.dtypes);

  // An integer beyond the tensor's dtype keeps its value: the op runs in int64 instead.
  const bool widens =
      is_integer(dtype) && dtype != int64 && info.promotion != Promotion::modular &&
      std::ranges::any_of(promoted, [&](Expr each) { return exceeds(each, dtype); });
  const DType working = widens ? int64 : dtype;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool rounds = info.promotion == Promotion::comparison ||
                        graph_.nodes[id(operands[i])].kind == Kind::tensor;
    result.args[i] = id(cast(operands[i], i < skipped ? boolean : working, rounds));
  }
  result.dtype = result_type(info.promotion, working);
  const Expr value = append(result);
  return widens && result.dtype == int64 ? primitive(Prim::narrow, dtype, {&value, 1}) : value;
}

Expr Trace::as_tensor(Expr value) {
  const GraphNode number = node(value);
  return number.kind == Kind::scalar ? cast(value, default_type(number.dtype, default_real_))
                                     : value;
}

std::size_t Trace::rank_of(NodeId id) {
  while (std::ssize(ranks_) <= id) {
    const GraphNode& node = graph_.nodes[ranks_.size()];
    std::int64_t rank = node.prim == Prim::input ? arguments_->tensors[node.index].dim() : 0;
    for (const NodeId arg : node.args)
      rank = std::max<std::int64_t>(rank, arg == no_node ? 0 : ranks_[arg]);
    if (node.prim == Prim::fold_call && !node.keepdim) rank -= std::popcount<Mask>(node.index);
    ranks_.push_back(static_cast<std::uint8_t>(rank));
  }
  return ranks_[id];
}

Expr Trace::note_fold(const OpDef& op, Expr value, const Dims& dims, bool keepdim) {
  const std::string_view name = op.info.name;
  if (arguments_ == nullptr)
    fail(name, "an op's functor sees one element, so it cannot fold; use fuse");
  check_dtype(name, node(value).dtype, op.info.dtypes);
  const Mask folded = dim_mask(name, dims, rank_of(id(value)));
  const Expr result = fold_call(op, as_tensor(value));
  GraphNode& call = graph_.nodes.back();
  call.index = static_cast<std::int32_t>(folded);
  call.keepdim = keepdim;
  if (rank_of(id(result)) == 0) call.kind = Kind::zero_dim;
  return result;
}

Expr Trace::fold_call(const OpDef& op, Expr value) {
  const DType dtype = node(value).dtype;
  const Expr result =
      primitive(Prim::fold_call, &op == &sum_op && dtype <= int64 ? int64 : dtype, {&value, 1});
  graph_.nodes.back().op = &op;
  return result;
}

Expr Trace::fold(Reduce reduce, Expr value) {
  const Expr result = primitive(Prim::fold, node(value).dtype, {&value, 1});
  graph_.nodes.back().index = static_cast<std::int32_t>(reduce);
  return result;
}

void Trace::output(Expr value, GraphOutput output) {
  output.node = id(as_tensor(value));
  graph_.outputs.push_back(output);
}

// Functors see narrow floats as float32, so that nothing inside an op rounds.
Expr Trace::widened(Expr value) { return cast(value, compute_type(node(value).dtype)); }

std::array<Expr, max_arity> Trace::operands_of(const GraphNode& call) {
  std::array<Expr, max_arity> operands;
  for (std::size_t i = 0; i < call.op->arity; ++i) operands[i] = widened(expr(call.args[i]));
  return operands;
}

Expr Trace::forward(const GraphNode& call) {
  const ScopedValue precision(default_real_, precision_of(call));
  return cast(call.op->forward(operands_of(call).data()), call.dtype);
}

std::array<Expr, max_arity> Trace::backward(const GraphNode& call, Expr g, Expr out) {
  const ScopedValue precision(default_real_, precision_of(call));
  std::array<Expr, max_arity> grads;
  const auto operands = operands_of(call);
  g = widened(g);
  call.op->backward(g, operands.data(), widened(out), grads.data());
  return grads;
}

Expr primitive(Prim prim, std::span<const Expr> operands) {
  DType dtype = operands.back().dtype();
  if (is(Category::comparison, prim)) dtype = boolean;
  if (prim == Prim::real || prim == Prim::imag) dtype = real_type(dtype);
  if (prim == Prim::make_complex) dtype = complex_type(dtype);
  return Trace::current().primitive(prim, dtype, operands);
}

Expr trace_op(const OpDef& op, std::span<const Operand> operands) {
  Trace& trace = Trace::current();
  std::array<Expr, max_arity> values;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (operand.expr != nullptr) {
      values[i] = *operand.expr;
    } else {
      values[i] =
          operand.tensor != nullptr ? trace.tensor(*operand.tensor) : trace.number(operand.scalar);
    }
  }
  return trace.call(op, {values.data(), operands.size()});
}

}  // namespace spool::detail

namespace spool {

using detail::Trace;

Expr::Expr(Scalar value) : Expr(Trace::current().number(value)) {}

DType Expr::dtype() const { return Trace::current().node(*this).dtype; }

Expr Expr::to(DType dtype) const { return Trace::current().cast(*this, dtype, true); }

Expr Expr::detach() const { return detail::prim(detail::Prim::detach, *this); }

}  // namespace spool
