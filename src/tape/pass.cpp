#include "tape/pass.hpp"

#include "core/observer.hpp"
#include "tape/mapping.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/operators.hpp>

#include <algorithm>
#include <queue>

namespace spool {
namespace detail {
namespace {

SPOOL_THREAD_LOCAL Pass* outermost_pass = nullptr;
SPOOL_THREAD_LOCAL const Pass* innermost_pass = nullptr;

[[noreturn]] void fail_unused(std::size_t input) {
  fail("grad", "the outputs do not depend on input ", input,
       "; pass {.allow_unused = true} if that is intended");
}

}  // namespace

/// The scope in which a pass runs nodes.
class Pass::Running {
 public:
  explicit Running(Pass& pass)
      : mode_(pass.create_graph_),
        outermost_(outermost_pass, outermost_pass != nullptr ? outermost_pass : &pass),
        innermost_(innermost_pass, &pass) {
    pass.outermost_ = outermost_pass;
  }

 private:
  GradMode mode_;
  Autocast suspended_{false};
  ScopedValue<Pass*> outermost_;
  ScopedValue<const Pass*> innermost_;
};

Pass::Pass(bool retain_graph, bool create_graph)
    : retain_graph_(retain_graph), create_graph_(create_graph) {
  if (innermost_pass != nullptr && innermost_pass->node_ != nullptr)
    inherited_ = united(innermost_pass->inherited_, innermost_pass->node_->axes());
}

SampleAxes Pass::outside_of(const SampleAxes& axes) const {
  return MappedCall::ended(without(axes, inherited_));
}

std::vector<Node*> reachable_nodes(std::span<const Edge> roots, const Node* after) {
  std::priority_queue<std::pair<std::uint64_t, Node*>> pending;
  for (const Edge& root : roots) pending.emplace(root.node->sequence, root.node.get());
  std::vector<Node*> nodes;
  while (!pending.empty()) {
    Node* node = pending.top().second;
    pending.pop();
    if (after != nullptr && node->sequence <= after->sequence) break;
    if (!nodes.empty() && nodes.back() == node) continue;
    nodes.push_back(node);
    for (const Slot& slot : node->slots) {
      if (slot.edge) pending.emplace(slot.edge.node->sequence, slot.edge.node.get());
    }
  }
  return nodes;
}

void add_gradient(Tensor& total, Tensor gradient) {
  if (!grad_enabled && is_scratch(impl(total))) {
    total += gradient;
  } else {
    total = total + std::move(gradient);
  }
}

Tensor with_own_buffer(Tensor gradient) {
  TensorImpl& view = impl(gradient);
  if (!view.contiguous || !is_exclusive(view) || view.leaf || (view.edge && !grad_enabled))
    return gradient.clone();
  view.untracked = Untracked::no;
  return gradient;
}

Tensor unshared(Tensor gradient) {
  const TensorImpl& view = impl(gradient);
  if (view.unique() && view.storage->exclusive() && !view.leaf) return gradient;
  return gradient.clone();
}

Tensor sum_to(Tensor gradient, const Shape& shape) {
  const Shape& from = impl(gradient).shape;
  if (from == shape) return gradient;
  const std::size_t added = from.size() - shape.size();
  Dims dims;
  for (std::size_t d = 0; d < from.size(); ++d) {
    if (from[d] != 1 && (d < added || shape[d - added] == 1))
      dims.push_back(static_cast<std::int64_t>(d));
  }
  return (dims.empty() ? gradient : gradient.sum(dims)).reshape(shape);
}

void Pass::seed(std::string_view op, const Tensor& output, const Tensor& gradient) {
  TensorImpl& root = impl(output, op);
  const Edge& edge = required_edge(op, root);
  if (edge.node->spent) edge.node->fail_second_backward();
  const GradMode mode(create_graph_);
  if (gradient.defined()) {
    if (gradient.shape() != root.shape)
      fail(op, "the gradient has shape ", gradient.shape(), ", but the tensor has shape ",
           root.shape);
    check_same_device(op, root, impl(gradient));
    // A handle of its own, which no `set_data` in a hook can change.
    Tensor start = gradient.detach();
    if (create_graph_) impl(start).edge = edge_of(impl(gradient));
    deliver(edge, start.to(root.dtype));
  } else {
    if (root.numel != 1)
      fail(op, "the tensor has shape ", root.shape,
           ", not one element; reduce it, or pass a gradient");
    if (is_complex(root.dtype))
      fail(op, "the tensor is ", root.dtype, ", not real; pass a gradient");
    deliver(edge, ones_like(output));
  }
  roots_.push_back(edge);
}

void Pass::deliver(const Edge& edge, Tensor gradient) {
  Tensor& total = waiting_[Place(edge)];
  if (total.defined()) {
    if (impl(total).numel != impl(gradient).numel) [[unlikely]]
      fail("backward", "a leaf's shape changed between two uses: ", total.shape(), " and ",
           gradient.shape());
    add_gradient(total, std::move(gradient));
  } else {
    total = std::move(gradient);
    if (NodePlugin* plugin = edge.node->plugin()) plugin->reached(*this);
  }
}

void Pass::send(std::size_t slot, Tensor gradient) {
  const Slot& target = node_->slots[slot];
  if (!needs(slot)) return;
  if (node_->extras || target.edge.node->extras) [[unlikely]]
    return send(slot, std::move(gradient), node_->axes());
  deliver(target.edge, sum_to(std::move(gradient), target.value.shape));
}

// Within its call each sample has a gradient of its own. Afterwards the samples are parts of one
// result, so a tensor that they shared gets the sum.
void Pass::send(std::size_t slot, Tensor gradient, const SampleAxes& axes) {
  if (!needs(slot)) return;
  const Slot& target = node_->slots[slot];
  const SampleAxes wanted = target.edge.node->axes();
  gradient = sum_to(std::move(gradient), target.value.shape);
  for (const SampleAxis axis : outside_of(without(axes, wanted)))
    gradient = join_samples(gradient, axis).sum(0);
  // A result that the samples share, of a node that has other results too.
  for (const SampleAxis axis : outside_of(without(wanted, axes)))
    gradient = std::move(gradient) / axis.size;
  deliver(target.edge, std::move(gradient));
}

SampleAxes Pass::summed_axes(const Slot& slot) const {
  if (!node_->extras || !slot.edge) return {};
  return outside_of(without(node_->axes(), slot.edge.node->axes()));
}

bool Pass::can_bypass(const Edge& edge) const {
  const Node& node = *edge.node;
  return node.takes_part() && !node.extras && !targets_.contains(&node) &&
         !waiting_.contains(Place(edge));
}

void Pass::send_part(const Tensor& gradient) {
  Vector<const Node*> parts{node_};
  while (node_->axes().empty() && can_bypass(parts.back()->slots[0].edge))
    parts.push_back(parts.back()->slots[0].edge.node.get());
  const Slot& target = parts.back()->slots[0];
  Tensor whole = existing(target);
  const bool is_new = !whole.defined();
  if (is_new) whole = allocate(target.value.shape, gradient.dtype(), gradient.device());
  {
    Tensor part = whole;
    for (auto node = parts.rbegin(); node != parts.rend(); ++node)
      part = (*node)->part_of(part, is_new);
    is_new ? part.copy_(gradient) : part.add_(gradient);
  }
  if (is_new)
    parts.size() == 1 ? send(0, std::move(whole)) : deliver(target.edge, std::move(whole));
}

Tensor Pass::existing(const Slot& slot) {
  if (create_graph_) return {};
  const auto entry = waiting_.find(Place(slot.edge));
  if (entry == waiting_.end()) return {};
  if ((node_->extras || slot.edge.node->extras) && node_->axes() != slot.edge.node->axes())
    return {};
  const TensorImpl& total = impl(entry->second);
  const View& expected = slot.value;
  const bool matches = total.shape == expected.shape && total.dtype == expected.dtype &&
                       total.device == expected.device;
  return matches && is_scratch(total) ? entry->second : Tensor();
}

void Pass::advance() {
  node_ = waiting_.begin()->first.node;
  for (; !splices_.empty() && splices_.back().sequence >= node_->sequence; splices_.pop_back()) {
    for (const Node* node : splices_.back().needed) needed_.erase(node);
  }
  grads_.clear();
  grads_.resize(node_->output_count);
  for (auto entry = waiting_.begin(); entry != waiting_.end() && entry->first.node == node_;
       entry = waiting_.erase(entry)) {
    grads_[entry->first.output] = std::move(entry->second);
  }
}

std::vector<Tensor> Pass::totals() const {
  if (node_->is_leaf()) return {share_->total, share_->gradient};
  std::vector<Tensor> totals;
  for (const Slot& slot : node_->slots) {
    const auto entry = slot.edge ? waiting_.find(Place(slot.edge)) : waiting_.end();
    if (entry != waiting_.end()) totals.push_back(entry->second);
  }
  return totals;
}

void Pass::apply_hooks() {
  for (std::uint32_t k = 0; k < node_->output_count; ++k) {
    if (grads_[k].defined()) call_hooks(*node_, k, grads_[k]);
  }
  for (const auto& [leaf, output] : node_->extras->retainers) {
    if (!selective_ && grads_[output].defined())
      deliver({retainers_.emplace_back(leaf)}, grads_[output]);
  }
}

bool Pass::leads_to_target(const Node& node) const {
  return std::ranges::any_of(
      node.slots, [&](const Slot& slot) { return needed_.contains(slot.edge.node.get()); });
}

void Pass::splice(const std::vector<Edge>& results, Ref<Node> source) {
  splices_.push_back({node_->sequence, std::move(source), results});
  if (selective_) {
    const std::vector<Node*> nodes = reachable_nodes(results, node_);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (leads_to_target(**node)) needed_.insert(splices_.back().needed.emplace_back(*node));
    }
  }
  for (std::size_t k = 0; k < results.size(); ++k) {
    if (grads_[k].defined() && (!selective_ || needed_.contains(results[k].node.get())))
      deliver(results[k], take_grad(k));
  }
}

void Pass::run_node() {
  NodePlugin* plugin = node_->plugin();
  plugin != nullptr ? plugin->run(*this) : run_backward();
}

void Pass::run_backward() {
  node_->check_saved();
  const OpScope scope(node_->name, this);
  node_->backward(*this);
  scope.finish();
  if (!retain_graph_) node_->free_saved();
}

void Pass::run_leaf(Node& leaf) {
  auto entry = waiting_.extract(Place(Edge{Ref<Node>::share(&leaf)}));
  if (!entry) return;
  if (leaf.extras) call_hooks(leaf, 0, entry.mapped());
  Share share{static_cast<Leaf*>(&leaf), std::move(entry.mapped())};
  accumulate({&share, 1});
}

void Pass::accumulate(std::span<Share> shares) {
  grads_.clear();
  grads_.resize(1);
  // Room first, as nothing may throw after the commit.
  const bool may_undo = !plugins_.empty();
  if (may_undo && replaced_.capacity() < replaced_.size() + shares.size())
    replaced_.reserve(2 * replaced_.size() + shares.size());
  Accumulation accumulation(shares);
  for (Share& share : shares) {
    node_ = share.leaf;
    share_ = &share;
    if (NodePlugin* plugin = node_->plugin()) plugin->run(*this);
    const OpScope scope(node_->name, this);
    Accumulation::add(share);
    scope.finish();
  }
  accumulation.commit();
  if (may_undo) std::ranges::move(shares, std::back_inserter(replaced_));
}

void Pass::run_leaves() {
  Vector<Share> shares;
  shares.reserve(waiting_.size());
  for (auto& [place, gradient] : waiting_) {
    if (place.node->extras) call_hooks(*place.node, 0, gradient);
    shares.push_back({static_cast<Leaf*>(place.node), std::move(gradient)});
  }
  accumulate(shares);
}

void Pass::finish() {
  for (const Edge& root : roots_) {
    Node& node = *root.node;
    if (!retain_graph_ && !node.is_leaf() && node.output_count == 1) node.spent = true;
  }
  for (const auto& plugin : plugins_) plugin->finish();
}

void Pass::accumulate_into_leaves() try {
  {
    const Running running(*this);
    while (!waiting_.empty() && !waiting_.begin()->first.node->is_leaf()) {
      advance();
      if (node_->extras) apply_hooks();
      run_node();
      for (const auto& plugin : plugins_) plugin->ran_node(*this);
    }
    run_leaves();
  }
  finish();
} catch (...) {
  for (Share& share : replaced_) share.leaf->exchange_grad(std::move(share.total));
  throw;
}

std::vector<Tensor> Pass::gradients_at(std::span<const Edge> targets, bool allow_unused) {
  std::optional<Running> running(std::in_place, *this);
  selective_ = true;
  std::multimap<const Node*, std::size_t> positions;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    positions.emplace(targets[i].node.get(), i);
    needed_.insert(targets[i].node.get());
    if (targets[i].node->takes_part()) targets_.insert(targets[i].node.get());
  }
  const std::vector<Node*> nodes = reachable_nodes(roots_);
  std::vector<bool> is_reached(targets.size());
  const auto reach = [&](const Edge& edge) {
    for (auto [entry, end] = positions.equal_range(edge.node.get()); entry != end; ++entry) {
      if (targets[entry->second].output == edge.output) is_reached[entry->second] = true;
    }
  };
  std::ranges::for_each(roots_, reach);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!leads_to_target(**node)) continue;
    needed_.insert(*node);
    std::ranges::for_each((*node)->slots, reach, &Slot::edge);
  }
  // Before the graph is freed, where that can be told, so that the remedy still works.
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!is_reached[i] && !allow_unused) fail_unused(i);
  }

  std::vector<Tensor> results(targets.size());
  while (!waiting_.empty()) {
    advance();
    if (node_->extras && needed_.contains(node_)) apply_hooks();
    for (auto [entry, end] = positions.equal_range(node_); entry != end; ++entry)
      results[entry->second] = grads_[targets[entry->second].output];
    if (leads_to_target(*node_)) run_node();
  }
  grads_.clear();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() && !allow_unused) fail_unused(i);
    if (results[i].defined()) results[i] = with_own_buffer(std::move(results[i]));
  }
  running.reset();
  finish();
  return results;
}

}  // namespace detail

void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  detail::Pass pass(options.retain_graph.value_or(options.create_graph), options.create_graph);
  pass.seed("backward", *this, gradient);
  pass.accumulate_into_leaves();
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  using detail::fail;
  const std::vector<Tensor>& seeds = options.grad_outputs;
  if (!seeds.empty() && seeds.size() != outputs.size())
    fail("grad", "there are ", outputs.size(), " outputs but ", seeds.size(), " grad_outputs");
  std::vector<detail::Edge> targets;
  for (const Tensor& input : inputs) {
    if (!targets.emplace_back(edge_of(detail::impl(input, "grad"))))
      fail("grad", "input ", targets.size() - 1,
           " does not require a gradient; call requires_grad_() before using it");
  }
  detail::Pass pass(options.retain_graph.value_or(options.create_graph), options.create_graph);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    pass.seed("grad", outputs[i], seeds.empty() ? Tensor() : seeds[i]);
  return pass.gradients_at(targets, options.allow_unused);
}

}  // namespace spool
