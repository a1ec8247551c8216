#include "program/kernel.hpp"

#include "core/dtype.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"
#include "program/folds.hpp"
#include "program/stages.hpp"
#include "program/trace.hpp"

#include <spool/operators.hpp>

#include <algorithm>

namespace spool::detail {
namespace {

/// Reverse-mode differentiation: appends the backward functors of `forward` to a copy of it.
class Reversal {
 public:
  explicit Reversal(const Graph& forward)
      : forward_(forward), graph_(forward), trace_(graph_), adjoints_(forward.nodes.size()) {
    if (std::ranges::count(forward.outputs, Reduce::mean, &GraphOutput::reduce) != 0)
      counts_ = {trace_.scalar(int64), trace_.scalar(int64)};
  }

  Trace& trace() { return trace_; }
  Graph& graph() { return graph_; }

  void seed(std::size_t output, Expr g) {
    const GraphOutput target = forward_.outputs[output];
    add_to(target.node, target.reduce == Reduce::mean ? g / counts_[target.is_row ? 1 : 0] : g,
           target.is_row);
  }

  /// Makes the first output an input, so that functors which read it do not recompute it.
  void supply_output() { supplied_ = trace_.input(forward_.output_type(0), Kind::tensor); }

  /// The gradient of each input; zero if nothing reaches it.
  std::vector<Expr> run(Mask inputs) {
    const std::vector<bool> needed = forward_.reaches(inputs);
    std::vector<Expr> grads(forward_.input_count);
    for (auto id = static_cast<NodeId>(forward_.nodes.size()); id-- > 0;) {
      const GraphNode& node = forward_.nodes[id];
      const Expr g = needed[id] ? adjoint_of(id) : Expr();
      if (node.prim == Prim::input)
        grads[node.index] = Trace::defined(g) ? g : trace_.cast(0, node.dtype);
      if (!Trace::defined(g)) continue;
      const bool is_row = node.is_row && node.prim != Prim::fold_call;
      if (node.prim == Prim::cast) add_to(node.args[0], g, is_row);
      if (node.op == nullptr) continue;
      const bool is_supplied = Trace::defined(supplied_) && id == forward_.outputs[0].node;
      const auto parts = trace_.backward(node, g, is_supplied ? supplied_ : trace_.expr(id));
      for (std::size_t i = 0; i < node.op->arity; ++i) {
        if (needed[node.args[i]] && Trace::defined(parts[i]))
          add_to(node.args[i], parts[i], is_row);
      }
    }
    return grads;
  }

 private:
  /// What has come from users that span the folded axes, and from those that do not.
  struct Adjoint {
    Expr of_elements;
    Expr of_row;
  };

  void add_to(NodeId id, Expr g, bool is_row) {
    g = trace_.cast(g, forward_.nodes[id].dtype);
    Expr& total = is_row ? adjoints_[id].of_row : adjoints_[id].of_elements;
    total = Trace::defined(total) ? total + g : g;
  }

  Expr adjoint_of(NodeId id) {
    const Expr of_elements = adjoints_[id].of_elements;
    if (!forward_.nodes[id].is_row) return of_elements;
    if (Trace::defined(of_elements)) add_to(id, trace_.fold_call(sum_op, of_elements), true);
    return adjoints_[id].of_row;
  }

  const Graph& forward_;
  Graph graph_;
  Trace trace_;
  std::vector<Adjoint> adjoints_;
  std::array<Expr, 2> counts_;  ///< Of positions and of rows.
  Expr supplied_;
};

GraphOutput gradient_output(const Kernel& forward, std::size_t input, Mask summed) {
  return {.reduce = has(summed, input) ? Reduce::sum : Reduce::none,
          .is_row = has(forward.row_inputs, input)};
}

Gradient differentiate(const Kernel& forward, const GradientRequest& request) {
  Reversal reversal(forward.graph);
  Trace& trace = reversal.trace();
  reversal.graph().outputs.clear();
  using Role = Gradient::Role;
  std::vector<Gradient::Source> sources;
  for (std::size_t i = 0; i < forward.graph.input_count; ++i) sources.push_back({Role::input, i});
  std::vector<NodeId> seeds;
  for (std::size_t k = 0; k < forward.graph.outputs.size(); ++k) {
    const GraphOutput& output = forward.graph.outputs[k];
    const Expr g = trace.input(forward.graph.output_type(k),
                               output.is_0d ? Kind::zero_dim : Kind::tensor, output.is_row);
    sources.push_back({Role::seed, k});
    if (has(request.seeded, k)) reversal.seed(k, g);
    seeds.push_back(output.reduce != Reduce::none || output.is_row ? no_node : trace.id(g));
  }
  if (forward.reuses_output) {
    reversal.supply_output();
    sources.push_back({Role::output, 0});
  }

  const std::vector<Expr> grads = reversal.run(request.inputs);
  Mask computed = 0;
  std::vector<std::pair<std::size_t, std::size_t>> passed_on;
  for (Mask rest = request.inputs; rest != 0; rest &= rest - 1) {
    const std::size_t i = lowest(rest);
    Expr g = grads[i];
    const auto seed = std::find(seeds.begin(), seeds.end(), trace.id(g));
    if (seed != seeds.end() && !has(request.summed, i)) {
      passed_on.emplace_back(i, seed - seeds.begin());
      continue;
    }
    if (has(request.accumulated, i)) {
      g = trace.input(g.dtype(), Kind::tensor) + g;
      sources.push_back({Role::total, reversal.graph().outputs.size()});
    }
    trace.output(g, gradient_output(forward, i, request.summed));
    computed |= bit(i);
  }
  return {Kernel(forward.name, reversal.graph()), std::move(sources), computed,
          std::move(passed_on)};
}

std::uint64_t hash_of(const GradientRequest& request) {
  return mix(0, request.inputs + (request.seeded << 8) + (request.accumulated << 16) +
                    (request.summed << 24));
}

/// The kernel that casts an input, or else a scalar, of dtype `from`.
const Kernel& conversion_kernel(DType from, DType to, bool of_scalar) {
  const auto& kernels = made_once([] { return Memo<std::uint64_t, Kernel, 64>(); });
  const std::uint64_t key = static_cast<std::uint64_t>(from) << 8 |
                            static_cast<std::uint64_t>(to) << 1 | (of_scalar ? 1 : 0);
  return kernels.get(key, mix(0, key), [&] {
    Graph graph;
    Trace trace(graph);
    trace.output(trace.cast(of_scalar ? trace.scalar(from) : trace.input(from, Kind::tensor), to));
    return Kernel(of_scalar ? "fill" : from == to ? "copy" : "cast", graph);
  });
}

}  // namespace

const Kernel& cast_kernel(DType from, DType to) { return conversion_kernel(from, to, false); }
const Kernel& fill_kernel(DType from, DType to) { return conversion_kernel(from, to, true); }

const Kernel& fold_kernel(Reduce reduce, DType from, DType to) {
  const auto& kernels =
      made_once([] { return Memo<std::tuple<Reduce, DType, DType>, Kernel, 8>(); });
  return kernels.get({reduce, from, to}, mix(0, static_cast<std::uint64_t>(from)), [&] {
    Program program = cast_kernel(from, sum_type(from)).program;
    program.outputs[0].dtype = to;
    program.outputs[0].reduce = reduce;
    return Kernel("fold", std::move(program));
  });
}

Kernel::Kernel(std::string_view name, Graph graph, bool reuses_output)
    : name(name),
      graph(std::move(graph)),
      program(lower(this->graph)),
      reuses_output(reuses_output),
      row_inputs(this->graph.row_inputs()) {
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    reads |= output_reads.emplace_back(this->graph.reads(k));
    differentiable |= output_differentiable.emplace_back(this->graph.differentiable(k));
  }
  log_event(LogLevel::debug, "traced a kernel of ", name, ": ", program.code.size(),
            " instructions");
}

Kernel::Kernel(std::string_view name, Program program) : name(name), program(std::move(program)) {}

Kernel::~Kernel() = default;

const Gradient& Kernel::gradient(const GradientRequest& request) const {
  return gradients_.get(request, hash_of(request), [&] { return differentiate(*this, request); });
}

const Kernel& Kernel::slice(Mask outputs) const {
  return slices_.get(outputs, 0, [&] {
    Program part = program;
    part.outputs.clear();
    for (Mask rest = outputs; rest != 0; rest &= rest - 1)
      part.outputs.push_back(program.outputs[lowest(rest)]);
    part.keep_live_code();
    return Kernel(name, std::move(part));
  });
}

const Kernel& Kernel::batched(Mask varying) const {
  Mask raised = 0;
  for (const Instruction& each : program.code) {
    if (each.prim == Prim::input && each.is_uniform()) raised |= varying & bit(each.payload);
  }
  if (raised == 0 && std::ranges::count(program.outputs, Reduce::mean, &ProgramOutput::reduce) == 0)
    return *this;
  return batched_.get(raised, 0, [&] { return Kernel(name, for_samples(program, raised)); });
}

const Stages& Kernel::stages(bool in_cache) const {
  return stages_.get(in_cache, 0, [&] { return Stages(name, program, in_cache ? 6 : 32); });
}

const Kernel& Kernel::with_gradients(Mask inputs, Mask summed) const {
  const GradientRequest request{.inputs = inputs, .summed = summed};
  return with_gradients_.get(request, hash_of(request), [&] {
    Reversal reversal(graph);
    reversal.seed(0, reversal.trace().cast(1, graph.output_type(0)));
    const std::vector<Expr> grads = reversal.run(inputs);
    for (Mask rest = inputs; rest != 0; rest &= rest - 1)
      reversal.trace().output(grads[lowest(rest)], gradient_output(*this, lowest(rest), summed));
    return Kernel(name, reversal.graph());
  });
}

}  // namespace spool::detail
