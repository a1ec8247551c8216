#include "core/dtype.hpp"
#include "program/program.hpp"
#include "program/trace.hpp"

#include <algorithm>
#include <map>

namespace spool::detail {
namespace {

/// A Graph node's value as real primitives. Narrow floats are held as float32.
struct Value {
  ValueId real = no_value;
  ValueId imag = no_value;
};

Scalar part_of(const Scalar& value, bool imaginary) {
  return imaginary ? Scalar(value.to<std::complex<double>>().imag()) : value;
}

/// Booleans have no arithmetic of their own.
Prim on_booleans(Prim prim) {
  if (prim == Prim::add || prim == Prim::max) return Prim::bit_or;
  return prim == Prim::mul || prim == Prim::min ? Prim::bit_and : prim;
}

class Lowering {
 public:
  explicit Lowering(Graph& graph) : graph_(graph), trace_(graph) {}

  Program finish() {
    // In order, so that recursion is only as deep as ops are nested in each other's functors.
    const std::size_t count = graph_.nodes.size();
    for (std::size_t id = 0; id < count; ++id) value_of(static_cast<NodeId>(id));
    Program program;
    for (std::size_t k = 0; k < graph_.outputs.size(); ++k) {
      const GraphOutput output = graph_.outputs[k];
      const DType dtype = graph_.output_type(k);
      const Value value = value_of(output.node);
      const ValueId stored =
          is_complex(dtype) ? emit(Prim::make_complex, dtype, {value.real, value.imag})
          : output.reduce == Reduce::none ? convert(value.real, dtype)
                                          : unwidened(convert(value.real, sum_type(dtype)));
      program.outputs.push_back({stored, dtype, output.reduce, output.is_row});
    }
    program.code = std::move(code_);
    program.keep_live_code();
    return program;
  }

 private:
  ValueId number(const Instruction& instruction) {
    const auto [entry, is_new] =
        numbers_.try_emplace(instruction, static_cast<ValueId>(code_.size()));
    if (is_new) code_.push_back(instruction);
    return entry->second;
  }

  ValueId constant(const Scalar& value, DType dtype) {
    Instruction instruction{.prim = Prim::constant, .dtype = dtype, .level = Level::uniform};
    store_scalar(value, dtype, &instruction.payload);
    return number(instruction);
  }

  ValueId emit(Prim prim, DType dtype, std::initializer_list<ValueId> operands) {
    Instruction instruction{.prim = dtype == boolean ? on_booleans(prim) : prim,
                            .dtype = dtype,
                            .level = Level::uniform};
    std::copy(operands.begin(), operands.end(), instruction.args.begin());
    const auto [a, b, c, d] = instruction.args;
    if (prim == Prim::select && b == c) return b;
    if (prim == Prim::select && code_[a].prim == Prim::bit_not)
      return emit(prim, dtype, {code_[a].args[0], c, b});
    if (prim == Prim::make_complex && code_[a].prim == Prim::real && code_[b].prim == Prim::imag &&
        code_[a].args == code_[b].args)
      return code_[a].args[0];
    if (prim == Prim::mul && a == constant(1, dtype)) return b;
    if (prim == Prim::mul && b == constant(1, dtype)) return a;
    for (const ValueId operand : instruction.args) {
      if (operand != no_value)
        instruction.level = std::max(instruction.level, code_[operand].level);
    }
    return number(instruction);
  }

  ValueId convert(ValueId value, DType dtype) {
    const Instruction source = code_[value];
    if (source.dtype == dtype) return value;
    if (source.prim == Prim::cast && is_narrow(dtype) && code_[source.args[0]].dtype == dtype)
      return source.args[0];
    if (is_narrow(dtype)) value = convert(value, float32);
    if (dtype == boolean) return emit(Prim::ne, boolean, {value, constant(0, source.dtype)});
    return emit(Prim::cast, dtype, {value});
  }

  /// A fold widens its terms by itself.
  ValueId unwidened(ValueId value) const {
    const Instruction& cast = code_[value];
    const bool widens =
        cast.prim == Prim::cast && cast.dtype == float64 && code_[cast.args[0]].dtype == float32;
    return widens ? cast.args[0] : value;
  }

  ValueId fold(const GraphNode& node, ValueId terms) {
    if (terms == no_value) return no_value;
    return number({.prim = Prim::fold,
                   .dtype = code_[terms].dtype,
                   .args = {unwidened(terms), no_value, no_value, no_value},
                   .payload = static_cast<std::uint64_t>(node.index),
                   .level = Level::row});
  }

  /// A scalar or constant, converted on the host to `dtype`.
  Value leaf(const GraphNode& node, DType dtype) {
    const auto part = [&](bool imaginary) {
      const DType type = real_type(compute_type(dtype));
      if (node.prim == Prim::constant)
        return constant(part_of(graph_.constants[node.index], imaginary), type);
      return number({.prim = Prim::scalar,
                     .dtype = type,
                     .payload = 2U * node.index + (imaginary ? 1U : 0U),
                     .level = Level::uniform});
    };
    return {part(false), is_complex(dtype) ? part(true) : no_value};
  }

  Value load(const GraphNode& node) {
    const ValueId element = number({.prim = Prim::input,
                                    .dtype = node.dtype,
                                    .payload = static_cast<std::uint64_t>(node.index),
                                    .level = node.kind == Kind::zero_dim ? Level::uniform
                                             : node.is_row               ? Level::row
                                                                         : Level::element});
    if (!is_complex(node.dtype)) return {convert(element, compute_type(node.dtype))};
    return {emit(Prim::real, real_type(node.dtype), {element}),
            emit(Prim::imag, real_type(node.dtype), {element})};
  }

  Value cast(const GraphNode& node) {
    const GraphNode source = graph_.nodes[node.args[0]];
    const DType type = real_type(compute_type(node.dtype));
    Value result;
    if (source.prim == Prim::scalar || source.prim == Prim::constant) {
      result = leaf(source, node.dtype);
    } else {
      const Value value = value_of(node.args[0]);
      const ValueId imag = value.imag == no_value ? constant(0, type) : convert(value.imag, type);
      result = {convert(value.real, type), is_complex(node.dtype) ? imag : no_value};
      if (type == boolean && value.imag != no_value)
        result.real = emit(Prim::bit_or, boolean, {result.real, imag});
    }
    if (node.rounds) result.real = convert(convert(result.real, node.dtype), float32);
    return result;
  }

  Value compute(const GraphNode& node) {
    std::array<Value, 4> operands;
    for (std::size_t i = 0; i < operands.size() && node.args[i] != no_node; ++i)
      operands[i] = value_of(node.args[i]);
    const auto [a, b, c, d] = operands;
    const DType type = real_type(compute_type(node.dtype));
    switch (node.prim) {
      case Prim::detach: return a;
      case Prim::fold: return {fold(node, a.real), fold(node, a.imag)};
      case Prim::real: return {a.real};
      case Prim::imag: return {a.imag == no_value ? constant(0, type) : a.imag};
      case Prim::make_complex: return {a.real, b.real};
      default: break;
    }
    // The primitives that functors apply to complex values act on each part alone.
    const ValueId first_imag = node.prim == Prim::select ? a.real : a.imag;
    return {
        emit(node.prim, type, {a.real, b.real, c.real, d.real}),
        is_complex(node.dtype) ? emit(node.prim, type, {first_imag, b.imag, c.imag}) : no_value};
  }

  Value translate(const GraphNode node) {  // A copy: functors append to the graph.
    switch (node.prim) {
      case Prim::input: return load(node);
      case Prim::scalar:
      case Prim::constant: return leaf(node, node.dtype);
      case Prim::cast: return cast(node);
      case Prim::call:
      case Prim::fold_call: return value_of(trace_.id(trace_.forward(node)));
      default: return compute(node);
    }
  }

  Value value_of(NodeId id) {
    values_.resize(graph_.nodes.size());
    if (values_[id].real == no_value) {
      const Value value = translate(graph_.nodes[id]);
      values_[id] = value;
    }
    return values_[id];
  }

  Graph& graph_;
  Trace trace_;
  std::vector<Value> values_;
  std::vector<Instruction> code_;
  std::map<Instruction, ValueId> numbers_;
};

}  // namespace

Program lower(Graph graph) { return Lowering(graph).finish(); }

void store_scalar(const Instruction& instruction, const Scalar* scalars, void* element) {
  store_scalar(part_of(scalars[instruction.payload / 2], instruction.payload % 2 != 0),
               instruction.dtype, element);
}

}  // namespace spool::detail
