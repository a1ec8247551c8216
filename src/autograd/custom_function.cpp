#include "autograd/record.hpp"

#include <spool/custom_function.hpp>
#include <spool/factories.hpp>

namespace spool {

void FunctionContext::save_for_backward(const std::vector<Tensor>& tensors) {
  if (in_backward_) detail::fail(name_, "only forward can call save_for_backward");
  saved_.insert(saved_.end(), tensors.begin(), tensors.end());
}

Tensor FunctionContext::saved(std::size_t index) const {
  if (index >= saved_.size())
    detail::fail(name_, "there is no saved tensor ", index, "; forward saved ", saved_.size());
  return saved_[index];
}

bool FunctionContext::needs_input_grad(std::size_t input) const {
  if (input >= needs_.size())
    detail::fail(name_, "there is no input ", input, "; the function has ", needs_.size());
  return needs_[input];
}

namespace detail {
namespace {

bool has_gradient(const Tensor& tensor) {
  return tensor.defined() && is_differentiable(tensor.dtype());
}

std::size_t position_of(const Tensor& tensor, const Tensors& among) {
  return std::find_if(among.begin(), among.end(),
                      [&](const Tensor& each) { return same_tensor(each, tensor); }) -
         among.begin();
}

/// A handle with no history. A write to shared memory would go past the tape, so that is copied.
Tensor separate(const Tensor& output, const Tensors& inputs, const Tensors& earlier) {
  const auto shares = [&](const Tensor& other) {
    return other.defined() && impl(other).storage == impl(output).storage;
  };
  if (!output.defined()) return {};
  const bool is_shared = std::any_of(inputs.begin(), inputs.end(), shares) ||
                         std::any_of(earlier.begin(), earlier.end(), shares);
  return is_shared ? output.detach().clone() : output.detach();
}

}  // namespace

/// Slots: the inputs, then the saved tensors.
class CustomNode final : public Node {
 public:
  static Tensors apply(const std::string& name, const Tensors& inputs, const CustomStep& forward,
                       CustomStep backward) {
    FunctionContext context(name);
    std::vector<std::optional<std::uint64_t>> versions;
    for (const Tensor& input : inputs) {
      context.needs_.push_back(wants_grad(input));
      const bool is_tracked = input.defined() && write_changes_history(impl(input));
      versions.push_back(is_tracked ? std::optional(impl(input).storage->version()) : std::nullopt);
      if (input.defined()) Observer::tell(&Observer::read, impl(input));
    }
    const Tensors results = off_tape([&] { return forward(context, inputs); });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (versions[i] && *versions[i] != impl(inputs[i]).storage->version())
        fail(name, "forward modified input ", i, " in place, which the tape cannot see; clone it");
    }

    Tensors outputs;
    for (const Tensor& result : results) {
      outputs.push_back(separate(result, inputs, outputs));
      if (result.defined()) Observer::tell(&Observer::returned, outputs.back());
    }
    if (std::none_of(inputs.begin(), inputs.end(), wants_grad)) return outputs;
    const Ref<Node> node(
        new CustomNode(name, std::move(backward), inputs, context.saved_, results));
    for (std::uint32_t k = 0; k < outputs.size(); ++k) {
      if (has_gradient(outputs[k])) impl(outputs[k]).edge = {node, k};
    }
    return outputs;
  }

  void backward(Pass& pass) override {
    Tensors gradients = call_backward(pass);
    if (gradients.size() != input_count_)
      fail(name, "backward gave ", gradients.size(), " gradients for ", input_count_,
           " inputs; give an undefined tensor for an input that has none");
    for (std::size_t i = 0; i < input_count_; ++i) {
      if (!gradients[i].defined() || !pass.needs(i)) continue;
      check_gradient(name, "the gradient that backward gave for input " + std::to_string(i),
                     impl(gradients[i]), slots[i].value);
      pass.send(i, std::move(gradients[i]));
    }
  }

 private:
  CustomNode(std::string own_name, CustomStep backward, const Tensors& inputs, const Tensors& saved,
             const Tensors& results)
      : Node({}),
        own_name_(std::move(own_name)),
        backward_(std::move(backward)),
        input_count_(inputs.size()),
        outputs_(results.size()) {
    name = own_name_;
    output_count = static_cast<std::uint32_t>(results.size());
    extend().is_custom = true;
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (has_gradient(results[k])) outputs_[k].emplace().describe(impl(results[k]));
    }
    std::vector<Use> uses(inputs.begin(), inputs.end());
    for (const Tensor& tensor : saved) uses.push_back(save(tensor));
    connect(*this, uses);
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (position_of(saved[i], inputs) != inputs.size()) continue;
      const std::size_t k = position_of(saved[i], results);
      Slot& slot = slots[input_count_ + i];
      slot.is_output = k != results.size() && has_gradient(saved[i]);
      slot.edge = {{}, static_cast<std::uint32_t>(k)};
    }
  }

  Tensors call_backward(Pass& pass) {
    FunctionContext context(name);
    context.in_backward_ = true;
    for (std::size_t i = 0; i < input_count_; ++i) context.needs_.push_back(pass.needs(i));
    for (std::size_t i = input_count_; i < slots.size(); ++i) context.saved_.push_back(unpack(i));
    Tensors gradients(output_count);
    for (std::size_t k = 0; k < output_count; ++k) {
      if (!outputs_[k]) continue;
      const View& output = outputs_[k]->value;
      // With a buffer of its own, backward may write to a gradient.
      gradients[k] = pass.grad(k).defined() ? with_own_buffer(pass.take_grad(k))
                                            : zeros(output.shape, {output.dtype, output.device});
    }
    return backward_(context, gradients);
  }

  std::string own_name_;
  CustomStep backward_;
  std::size_t input_count_;
  std::vector<std::optional<Slot>> outputs_;  ///< Describes those that have a gradient.
};

Tensors run_custom(const std::string& name, const Tensors& inputs, const CustomStep& forward,
                   CustomStep backward) {
  // The scope's end may throw, and compilers leak a value that has been returned by then.
  Tensors outputs;
  {
    const OpScope scope(name);
    outputs = CustomNode::apply(name, inputs, forward, std::move(backward));
  }
  return outputs;
}

}  // namespace detail
}  // namespace spool
