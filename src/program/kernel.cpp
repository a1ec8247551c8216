#include "program/kernel.hpp"

#include "core/log.hpp"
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
      count_ = trace_.scalar(int64);
  }

  Trace& trace() { return trace_; }
  Graph& graph() { return graph_; }

  void seed(std::size_t output, Expr g) {
    const GraphOutput target = forward_.outputs[output];
    add_to(target.node, target.reduce == Reduce::mean ? g / count_ : g);
  }

  /// Makes the first output an input, so that functors which read it do not recompute it.
  void supply_output() { supplied_ = trace_.input(forward_.output_type(0), Kind::tensor); }

  /// The gradient of each input; zero if nothing reaches it.
  std::vector<Expr> run(Mask inputs) {
    const std::vector<bool> needed = forward_.reaches(inputs);
    std::vector<Expr> grads(forward_.input_count);
    for (auto id = static_cast<NodeId>(forward_.nodes.size()); id-- > 0;) {
      const GraphNode& node = forward_.nodes[id];
      const Expr g = adjoints_[id];
      if (node.prim == Prim::input)
        grads[node.index] = Trace::defined(g) ? g : trace_.cast(0, node.dtype);
      if (!needed[id] || !Trace::defined(g)) continue;
      if (node.prim == Prim::cast) add_to(node.args[0], g);
      if (node.prim != Prim::call) continue;
      const bool is_supplied = Trace::defined(supplied_) && id == forward_.outputs[0].node;
      const auto parts = trace_.backward(node, g, is_supplied ? supplied_ : trace_.expr(id));
      for (std::size_t i = 0; i < node.op->arity; ++i) {
        if (needed[node.args[i]] && Trace::defined(parts[i])) add_to(node.args[i], parts[i]);
      }
    }
    return grads;
  }

 private:
  void add_to(NodeId id, Expr g) {
    g = trace_.cast(g, forward_.nodes[id].dtype);
    adjoints_[id] = Trace::defined(adjoints_[id]) ? adjoints_[id] + g : g;
  }

  const Graph& forward_;
  Graph graph_;
  Trace trace_;
  std::vector<Expr> adjoints_;
  Expr count_;
  Expr supplied_;
};

Gradient differentiate(const Kernel& forward, const GradientRequest& request) {
  Reversal reversal(forward.graph);
  Trace& trace = reversal.trace();
  reversal.graph().outputs.clear();
  using Role = Gradient::Role;
  std::vector<Gradient::Source> sources;
  for (std::size_t i = 0; i < forward.graph.input_count; ++i) sources.push_back({Role::input, i});
  std::vector<NodeId> seeds;
  for (std::size_t k = 0; k < forward.graph.outputs.size(); ++k) {
    const bool reduced = forward.graph.outputs[k].reduce != Reduce::none;
    const Expr g =
        trace.input(forward.graph.output_type(k), reduced ? Kind::zero_dim : Kind::tensor);
    sources.push_back({Role::seed, k});
    if (has(request.seeded, k)) reversal.seed(k, g);
    seeds.push_back(reduced ? no_node : trace.id(g));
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
    if (const auto seed = std::find(seeds.begin(), seeds.end(), trace.id(g)); seed != seeds.end()) {
      passed_on.emplace_back(i, seed - seeds.begin());
      continue;
    }
    if (has(request.accumulated, i)) {
      g = trace.input(g.dtype(), Kind::tensor) + g;
      sources.push_back({Role::total, reversal.graph().outputs.size()});
    }
    trace.output(g, has(request.summed, i) ? Reduce::sum : Reduce::none);
    computed |= bit(i);
  }
  return {Kernel(forward.name, reversal.graph()), std::move(sources), computed,
          std::move(passed_on)};
}

std::uint64_t hash_of(const GradientRequest& request) {
  return mix(0, request.inputs + (request.seeded << 8) + (request.accumulated << 16) +
                    (request.summed << 24));
}

}  // namespace

Kernel::Kernel(std::string_view name, Graph graph, bool reuses_output)
    : name(name),
      graph(std::move(graph)),
      program(lower(this->graph)),
      reuses_output(reuses_output) {
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    reads |= output_reads.emplace_back(this->graph.reads(k));
    differentiable |= output_differentiable.emplace_back(this->graph.differentiable(k));
  }
  log_event(LogLevel::debug, "traced a kernel of ", name, ": ", program.code.size(),
            " instructions");
}

Kernel::~Kernel() = default;

const Gradient& Kernel::gradient(const GradientRequest& request) const {
  return gradients_.get(request, hash_of(request), [&] { return differentiate(*this, request); });
}

const Kernel& Kernel::only_output(std::size_t k) const {
  return single_outputs_.get(k, 0, [&] {
    Graph single = graph;
    single.outputs = {graph.outputs[k]};
    return Kernel(name, std::move(single));
  });
}

const Kernel& Kernel::with_gradients(Mask inputs, Mask summed) const {
  const GradientRequest request{.inputs = inputs, .summed = summed};
  return with_gradients_.get(request, hash_of(request), [&] {
    Reversal reversal(graph);
    reversal.seed(0, reversal.trace().cast(1, graph.output_type(0)));
    const std::vector<Expr> grads = reversal.run(inputs);
    for (Mask rest = inputs; rest != 0; rest &= rest - 1) {
      reversal.trace().output(grads[lowest(rest)],
                              has(summed, lowest(rest)) ? Reduce::sum : Reduce::none);
    }
    return Kernel(name, reversal.graph());
  });
}

}  // namespace spool::detail
