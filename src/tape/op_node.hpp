#pragma once

#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

// The node of an op that is a struct with `backward`. dispatch/apply.hpp describes those.

namespace spool::detail {

/// In a backward: whether its steps are recorded, so that they must all have gradients in turn.
inline bool creates_graph() { return grad_enabled; }

/// One of an op's inputs, as its backward sees it.
class Input {
 public:
  Input(Pass& pass, std::size_t slot) : pass_(&pass), slot_(slot) {}

  bool needs_grad() const { return pass_->needs(slot_); }
  const Shape& shape() const { return pass_->node().slots[slot_].value.shape; }
  DType dtype() const { return pass_->node().slots[slot_].value.dtype; }
  Device device() const { return pass_->node().slots[slot_].value.device; }
  /// Undefined unless forward saved it.
  Tensor value() const { return pass_->node().unpack(slot_); }
  /// Adds to its gradient, summing over any dimensions that it was broadcast to.
  void send(Tensor gradient) const { pass_->send(slot_, std::move(gradient)); }
  /// The same for a gradient that has these samples, whichever the node has.
  void send(Tensor gradient, const SampleAxes& axes) const {
    pass_->send(slot_, std::move(gradient), axes);
  }
  bool is_outside_of(SampleAxis axis) const { return !pass_->outside_of({axis}).empty(); }
  /// The axes along which the op's result differs.
  SampleAxes result_axes() const { return pass_->node().axes(); }
  /// Those of them that it does not have, and over which `send` would sum its gradient.
  SampleAxes summed_axes() const { return pass_->summed_axes(slot_); }
  /// For a gradient that is summed over those already.
  void send_total(Tensor gradient) const {
    send(std::move(gradient), without(result_axes(), summed_axes()));
  }
  /// For an op with a `part_of`: adds to that part of its gradient.
  void send_part(const Tensor& gradient) const { pass_->send_part(gradient); }
  /// Its gradient so far, if a kernel may add to that in place of a `send`.
  Tensor existing_grad() const { return pass_->existing(slot_); }

 private:
  Pass* pass_;
  std::size_t slot_;
};

template <class Op, class... Parameters>
constexpr std::size_t parameter_count(void (Op::* /*backward*/)(Parameters...) const) {
  return sizeof...(Parameters);
}
template <class... Parameters>
constexpr std::size_t parameter_count(void (* /*backward*/)(Parameters...)) {
  return sizeof...(Parameters);
}

/// Slots: the op's `Count` inputs, then the further tensors that its backward takes. Without a
/// count, backward takes all the inputs as one list.
template <class Op, std::size_t Count = std::dynamic_extent>
class OpNode final : public Node {
 public:
  OpNode(std::string_view name, const Op& op, std::span<const Tensor* const, Count> inputs)
      : Node(name), op_(op) {
    slots.reserve(is_listed ? inputs.size() : parameter_count(&Op::backward) - 1);
    for (const Tensor* input : inputs) slots.push_back(Slot::of(*input));
  }

  void backward(Pass& pass) override {
    if constexpr (is_listed) {
      Vector<Input> inputs;
      for (std::size_t i = 0; i < slots.size(); ++i) inputs.emplace_back(pass, i);
      op_.backward(pass.take_grad(), inputs);
    } else {
      call_backward(pass, std::make_index_sequence<Count>(),
                    std::make_index_sequence<parameter_count(&Op::backward) - 1 - Count>());
    }
  }

  bool takes_part() const override { return has_part; }
  Tensor part_of(const Tensor& whole, [[maybe_unused]] bool clears_rest) const override {
    if constexpr (has_part) return op_.part_of(whole, clears_rest);
    return whole;
  }

 private:
  static constexpr bool has_part = requires { &Op::part_of; };
  static constexpr bool is_listed = Count == std::dynamic_extent;

  template <std::size_t... Inputs, std::size_t... Kept>
  void call_backward(Pass& pass, std::index_sequence<Inputs...> /*inputs*/,
                     std::index_sequence<Kept...> /*kept*/) {
    if constexpr (requires { Op::has_several_outputs; }) {
      op_.backward(pass.grads(), Input(pass, Inputs)..., unpack(Count + Kept)...);
    } else {
      op_.backward(pass.take_grad(), Input(pass, Inputs)..., unpack(Count + Kept)...);
    }
  }

  Op op_;
};

}  // namespace spool::detail
