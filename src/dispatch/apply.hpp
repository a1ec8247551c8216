#pragma once

#include "backend/launch.hpp"
#include "dispatch/dispatch.hpp"
#include "tape/op_node.hpp"

#include <algorithm>

// The way onto the tape for all that is not elementwise. An op is a struct of its settings, with:
//   info      its name, and what `Autocast` does to its inputs
//   forward   runs off the tape on the inputs, after a Saver if backward needs any values. It gives
//             a new Tensor, or a View or Views of its one input.
//   backward  takes the result's gradient, an Input for each input, what forward kept, and the
//             result if it `saves_result`. It is written in Tensor ops, and so has a gradient too.
//   part_of   for a view of some of the elements: see `Node::part_of`.
// An op holds no Tensor, which could own its node.

namespace spool::detail {

/// What an `Autocast` scope does to an op's inputs.
enum class Precision : std::uint8_t {
  as_given,
  narrow,  ///< Factors of a product become bfloat16, unless all are float16.
  wide     ///< The result needs float32's digits.
};

struct Info {
  constexpr Info(const char* name) : name(name) {}
  constexpr Info(std::string_view name, Precision precision = Precision::as_given)
      : name(name), precision(precision) {}

  std::string_view name;  ///< It must outlive the tape, as a literal does.
  Precision precision = Precision::as_given;
};

/// x, which may be undefined, as an op with those inputs takes it under `Autocast`.
Tensor autocast(Precision precision, const Tensor& x, std::initializer_list<const Tensor*> inputs);

/// Makes a result that is a view of a temporary, which has ended, a tensor of its own.
void take_ownership(const Tensor& result);

/// Runs `body(inputs...)` as one op: observers see it whole, and it names the nodes that it makes.
template <class Body, class... Inputs>
auto composite(const Info& info, const Body& body, const Inputs&... inputs) {
  const OpScope scope(info.name);
  const ScopedValue naming(composite_name, composite_name != nullptr ? composite_name : &info.name);
  auto result = [&] {
    if constexpr (sizeof...(Inputs) != 0) {
      if (autocast_enabled && info.precision != Precision::as_given) {
        const Autocast suspended(false);
        const std::initializer_list<const Tensor*> all{&inputs...};
        return std::apply(body, std::array{autocast(info.precision, inputs, all)...});
      }
    }
    return body(inputs...);
  }();
  if constexpr (std::is_same_v<decltype(result), ValuesAndIndices>) {
    take_ownership(result.values);
    take_ownership(result.indices);
    scope.finish({&result.values, 1});
  } else {
    take_ownership(result);
    scope.finish({&result, 1});
  }
  return result;
}

/// Where an op's forward leaves values for its backward. It does nothing if no node is made.
class Saver {
 public:
  Saver(Node* node, std::span<const Tensor* const> inputs) : node_(node), inputs_(inputs) {}

  /// These two take the very reference that forward was given.
  bool needs_grad(const Tensor& input) const;
  void save(const Tensor& input, bool needed = true) const;
  /// Keeps tensors that forward made, and that have no gradient. Any may be undefined.
  void keep(const auto&... made) const {
    if (node_ != nullptr)
      (node_->slots.emplace_back(Slot::of(made.defined() ? made.detach() : made, true)), ...);
  }

 private:
  Node* node_;
  std::span<const Tensor* const> inputs_;
};

/// Runs forward off the tape.
template <class Op, class... Inputs>
auto run_forward(const Op& op, Node* node, const Inputs&... inputs) {
  const GradMode mode(false);
  if constexpr (requires { op.forward(inputs...); }) {
    return op.forward(inputs...);
  } else {
    const std::array all{&inputs...};
    return op.forward(Saver(node, all), inputs...);
  }
}

/// Makes `node`, unless it is null, the history of the new tensor `result`.
void attach(const Ref<Node>& node, Tensor& result, bool saves_result = false);

template <class Op, std::same_as<Tensor>... Inputs>
Ref<Node> node_for(const Op& op, bool is_needed, const Inputs&... inputs) {
  return Ref<Node>(is_needed
                       ? new OpNode<Op, sizeof...(Inputs)>(op.info.name, op, std::array{&inputs...})
                       : nullptr);
}

/// Runs an op, and records it if an input needs a gradient. Any input may be undefined.
template <class Op, std::same_as<Tensor>... Inputs>
Tensor apply(const Op& op, const Inputs&... inputs) {
  const auto record = [&](const Inputs&... cast) {
    const Ref<Node> node = node_for(op, (wants_grad(cast) || ...), cast...);
    Tensor result = as_result(run_forward(op, node.get(), cast...));
    attach(
        node, result, requires { Op::saves_result; });
    return result;
  };
  return composite(op.info, record, inputs...);
}

/// The same for an op that takes any number of inputs, as one list.
template <class Op>
Tensor apply(const Op& op, const std::vector<Tensor>& inputs) {
  return composite(op.info, [&] {
    Vector<const Tensor*> all;
    for (const Tensor& input : inputs) all.push_back(&input);
    const Ref<Node> node(
        std::ranges::any_of(inputs, wants_grad) ? new OpNode<Op>(op.info.name, op, all) : nullptr);
    Tensor result = as_result(run_forward(op, nullptr, inputs));
    attach(node, result);
    return result;
  });
}

/// The same for a view, or views. As it does no work, observers do not see it as an op.
template <class Op>
requires requires(const Op& op, const View& x) { op.forward(x); }
auto apply(const Op& op, const Tensor& x) {
  auto views = op.forward(impl(x, op.info.name));
  const Ref<Node> node = node_for(op, wants_grad(x), x);
  if constexpr (requires { Op::has_several_outputs; }) {
    std::vector<Tensor> results;
    results.reserve(views.size());
    for (View& view : views) results.push_back(make_view(x, std::move(view)));
    if (node) node->enter_tape(results);
    return results;
  } else {
    Tensor result = make_view(x, std::move(views));
    if (node) node->enter_tape({&result, 1});
    return result;
  }
}

/// Runs an op whose forward writes into its first input, and makes it that tensor's history.
template <class Op, std::same_as<Tensor>... Inputs>
Tensor apply_in_place(const Op& op, const Tensor& target, const Inputs&... inputs) {
  const bool is_recorded = is_differentiable(impl(target, op.info.name).dtype) &&
                           (write_changes_history(impl(target)) || (wants_grad(inputs) || ...));
  if (is_recorded) check_rewritable(op.info.name, impl(target));
  prepare_write(op.info.name, target);
  const Ref<Node> node = node_for(op, is_recorded, target, inputs...);
  run_forward(op, node.get(), target, inputs...);
  if (node) {
    node->enter_tape();
    node->note_result(impl(target));
    rewrite_history(target, {node});
  }
  return target;
}

/// Runs steps that must stay off the tape.
template <class Steps>
auto off_tape(const Steps& steps) {
  const GradMode mode(false);
  return steps();
}

/// All samples of x as plain memory, off the tape, with a leading dimension for each axis. An op
/// that reads a flag of these serves all samples.
inline Tensor with_all_samples(const Tensor& x) {
  return is_batched(impl(x)) ? make_tensor(all_samples(impl(x), axes_of(impl(x)))) : x;
}

/// Whether a condition holds at every element, of every sample. On a GPU it waits.
inline bool holds(const Tensor& condition) {
  return with_all_samples(condition).all().item<bool>();
}

/// A vector on `device` that the host fills through `produce`: now, or before each replay if an
/// observer replays this thread's launches. So `produce` must own what it uses.
inline Tensor feed(Device device, DType dtype, std::int64_t count,
                   const std::function<void(void*)>& produce) {
  if (Observer* replaying = Observer::replaying()) {
    if (Tensor fed = replaying->feed(device, dtype, count, produce); fed.defined()) return fed;
  }
  Tensor values = allocate({count}, dtype, cpu);
  produce(fusion::settled(impl(values), "a write by the host"));
  impl(values).storage->bump_version();
  if (device.is_cpu()) return values;
  Tensor uploaded = allocate({count}, dtype, device);
  launch(task::Upload{impl(values).data, impl(uploaded)});
  return uploaded;
}

}  // namespace spool::detail
