#include "dispatch/apply.hpp"
#include "transforms/provenance.hpp"

#include <spool/custom_function.hpp>
#include <spool/factories.hpp>
#include <spool/operators.hpp>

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
  return std::ranges::find(among, Access::get(tensor), Access::get) - among.begin();
}

bool shares_storage(const Tensor& tensor, std::span<const Tensor> others) {
  return std::ranges::any_of(others, [&](const Tensor& other) {
    return other.defined() && impl(other).storage == impl(tensor).storage;
  });
}

/// Whether no tensor but those of `results` and `saved` can see the memory of `result`.
bool is_private(const Tensor& result, const Tensors& results, const Tensors& saved) {
  const Storage& storage = *impl(result).storage;
  std::map<const TensorImpl*, std::size_t> handles;
  for (const Tensors* list : {&results, &saved}) {
    for (const Tensor& each : *list) {
      if (each.defined() && impl(each).storage.get() == &storage) ++handles[&impl(each)];
    }
  }
  return !storage.is_borrowed() && has_only_owners(storage, handles.size()) &&
         std::ranges::all_of(handles,
                             [](auto& each) { return has_only_owners(*each.first, each.second); });
}

/// Handles with no history. A write to shared memory would go past the tape, so that is copied.
Tensors separated(const Tensors& results, const Tensors& saved) {
  Tensors outputs(results.size());
  for (std::size_t k = 0; k < results.size(); ++k) {
    const Tensor& result = results[k];
    if (!result.defined()) continue;
    const bool is_shared = shares_storage(result, outputs) || !is_private(result, results, saved);
    outputs[k] = is_shared ? result.detach().clone() : result.detach();
  }
  return outputs;
}

bool same_values(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.shape() == b.shape() && ((a == b) | (a.isnan() & b.isnan())).all().item<bool>();
}

/// Says that some values depend on other tensors too, in a way that the tape has not seen.
/// Slots: the values, whose gradients it passes on, then those tensors.
class Unrecorded final : public Node {
 public:
  /// It is called with the tensors whose gradient a pass needs, and throws unless that is zero.
  using Check = std::function<void(Mask sources)>;

  /// Gives `values` such a history, if any of `sources` leads somewhere.
  static void mark(std::span<Tensor> values, const std::vector<Slot>& sources, Check check) {
    if (std::ranges::none_of(sources, [](const Slot& slot) { return bool(slot.edge); })) return;
    const Ref<Node> node(new Unrecorded(std::move(check)));
    node->output_count = static_cast<std::uint32_t>(values.size());
    node->slots.resize(values.size());
    node->slots.insert(node->slots.end(), sources.begin(), sources.end());
    for (std::uint32_t k = 0; k < values.size(); ++k) {
      if (!has_gradient(values[k])) continue;
      node->slots[k] = Slot::of(values[k]);
      node->note_result(impl(values[k]));
      values[k] = values[k].detach();
      impl(values[k]).edge = {node, k};
    }
    node->enter_tape();
  }

 private:
  explicit Unrecorded(Check check) : Node("custom backward"), check_(std::move(check)) {}

  void backward(Pass& pass) override {
    Mask needed = 0;
    for (std::size_t i = output_count; i < slots.size(); ++i) {
      if (pass.needs(i)) needed |= Provenance::bit_of(i - output_count);
    }
    if (needed != 0) check_(needed);
    for (std::size_t k = 0; k < output_count; ++k) {
      if (pass.grad(k).defined()) pass.send(k, pass.take_grad(k));
    }
  }

  Check check_;
};

/// `slots`, leading nowhere but for those of `sources`.
std::vector<Slot> only(std::vector<Slot> slots, Mask sources) {
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if ((sources & Provenance::bit_of(i)) == 0) slots[i].edge = {};
  }
  return slots;
}

}  // namespace

/// Slots: the inputs, then the saved tensors.
class CustomNode final : public Node {
 public:
  static Tensors apply(const std::string& name, const Tensors& inputs, const CustomStep& forward,
                       CustomStep backward, const CustomFunctionOptions& options) {
    FunctionContext context(name);
    std::vector<std::optional<std::uint64_t>> versions;
    for (const Tensor& input : inputs) {
      context.needs_.push_back(wants_grad(input));
      const bool is_tracked = input.defined() && write_changes_history(impl(input));
      versions.push_back(is_tracked ? std::optional(impl(input).storage->version()) : std::nullopt);
      if (input.defined()) Observer::tell(&Observer::read, impl(input));
    }
    const bool is_recorded = std::ranges::any_of(inputs, wants_grad);
    std::optional<Provenance> provenance;
    if (is_recorded && !options.once_differentiable) provenance.emplace();
    for (std::size_t i = 0; provenance && i < inputs.size(); ++i) {
      if (context.needs_[i]) provenance->follow(inputs[i], i);
    }
    const Tensors results = off_tape([&] { return forward(context, inputs); });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (versions[i] && *versions[i] != impl(inputs[i]).storage->version())
        fail(name, "forward modified input ", i, " in place, which the tape cannot see; clone it");
    }

    Tensors outputs = separated(results, context.saved_);
    if (!is_recorded) return outputs;
    const Ref<Node> node(
        new CustomNode(name, std::move(backward), inputs, context.saved_, results, provenance));
    for (std::uint32_t k = 0; k < outputs.size(); ++k) {
      if (!has_gradient(outputs[k])) continue;
      node->note_result(impl(outputs[k]));
      impl(outputs[k]).edge = {node, k};
    }
    return outputs;
  }

  void backward(Pass& pass) override {
    Call call{own_name_, backward_, {}, output_count};
    for (std::size_t i = 0; i < input_count_; ++i) call.needs.push_back(pass.needs(i));
    Tensors gradients =
        pass.create_graph() ? on_tape(std::move(call), arguments(pass)) : call(arguments(pass));
    for (std::size_t i = 0; i < input_count_; ++i) {
      if (!gradients[i].defined()) continue;
      check_gradient(name, "the gradient that backward gave for input " + std::to_string(i),
                     impl(gradients[i]), slots[i].value);
      pass.send(i, std::move(gradients[i]));
    }
  }

 private:
  /// The user's backward, as a function of the outputs' gradients and then the saved tensors.
  struct Call {
    std::string name;
    CustomStep step;
    std::vector<bool> needs;
    std::size_t gradient_count;

    /// The gradients that are needed.
    Tensors operator()(Tensors arguments) const {
      Tensors gradients = given_by_user(std::move(arguments));
      if (gradients.size() != needs.size())
        fail(name, "backward gave ", gradients.size(), " gradients for ", needs.size(),
             " inputs; give an undefined tensor for an input that has none");
      for (std::size_t i = 0; i < needs.size(); ++i) {
        if (!needs[i]) gradients[i] = Tensor();
      }
      for (Tensor& each : gradients) each = each.defined() ? unshared(std::move(each)) : each;
      return gradients;
    }

    Tensors given_by_user(Tensors&& given) const {
      Tensors arguments = std::move(given);
      FunctionContext context(name);
      context.in_backward_ = true;
      context.needs_ = needs;
      context.saved_.assign(arguments.begin() + gradient_count, arguments.end());
      arguments.resize(gradient_count);
      // With a buffer of its own, backward may write to a gradient.
      for (Tensor& each : arguments)
        each = each.defined() ? with_own_buffer(std::move(each)) : each;
      return step(context, arguments);
    }

    /// Whether the numbers that it reads from `sources` have no bearing on its results, as when it
    /// only logs them or branches on them. A branch may be at its edge, so either side will do.
    bool ignores_numbers(const Tensors& arguments, Mask sources) const {
      const GradMode mode(true);
      const auto results = [&](Mask distorted, double side) {
        Tensors copies = arguments;
        for (Tensor& each : copies) {
          if (has_gradient(each)) each = each.detach().requires_grad_().clone();
        }
        Provenance provenance;
        for (std::size_t i = 0; i < copies.size(); ++i) {
          if (copies[i].defined()) provenance.follow(copies[i], i);
        }
        provenance.distort(distorted, side);
        return (*this)(std::move(copies));
      };
      const Tensors usual = results(0, 0);
      return std::ranges::equal(results(sources, 1), usual, same_values) ||
             std::ranges::equal(results(sources, -1), usual, same_values);
    }
  };

  /// There is no `provenance` if the function is once differentiable.
  CustomNode(std::string own_name, CustomStep backward, const Tensors& inputs, const Tensors& saved,
             const Tensors& results, const std::optional<Provenance>& provenance)
      : Node({}),
        own_name_(std::move(own_name)),
        backward_(std::move(backward)),
        input_count_(inputs.size()),
        outputs_(results.size()),
        hidden_sources_(saved.size()),
        once_differentiable_(!provenance) {
    name = own_name_;
    output_count = static_cast<std::uint32_t>(results.size());
    extend().runs_user_code = true;
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (has_gradient(results[k])) outputs_[k].emplace().describe(impl(results[k]));
    }
    for (const Tensor& input : inputs) slots.push_back(Slot::of(input));
    for (const Tensor& tensor : saved) slots.push_back(Slot::of(tensor, true));
    enter_tape();
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (!saved[i].defined() || position_of(saved[i], inputs) != inputs.size()) continue;
      const std::size_t k = position_of(saved[i], results);
      Slot& slot = slots[input_count_ + i];
      slot.is_output = k != results.size() && has_gradient(saved[i]);
      slot.edge = {{}, static_cast<std::uint32_t>(k)};
      if (provenance && !slot.is_output) hidden_sources_[i] = provenance->possibly_of(slot.value);
      // No version counts the writes to a workspace of the user's.
      if (slot.value.storage->is_borrowed() && !shares_storage(saved[i], inputs))
        slot.save(impl(saved[i].detach().clone()));
    }
  }

  std::vector<Slot> input_slots() const { return {slots.begin(), slots.begin() + input_count_}; }

  Tensors arguments(Pass& pass) {
    Tensors all(output_count);
    for (std::size_t k = 0; k < output_count; ++k) {
      if (!outputs_[k]) continue;
      const View& output = outputs_[k]->value;
      all[k] = pass.grad(k).defined() ? pass.take_grad(k)
                                      : zeros(output.shape, {output.dtype, output.device});
    }
    for (std::size_t i = 0; i < hidden_sources_.size(); ++i) {
      all.push_back(unpack(input_count_ + i));
      if (!pass.create_graph() || hidden_sources_[i] == 0) continue;
      Unrecorded::mark(
          {&all.back(), 1}, only(input_slots(), hidden_sources_[i]), [op = own_name_, i](Mask) {
            fail(op, "a second derivative needs that of saved tensor ", i,
                 ", which forward computed off the tape; return it as an output too, compute it in "
                 "backward from the inputs, or detach() it there if it counts as a constant");
          });
    }
    return all;
  }

  /// Runs backward so that a derivative of its results is either right or an Error.
  Tensors on_tape(Call call, const Tensors& arguments) const {
    std::vector<Slot> sources;
    for (const Tensor& each : arguments) sources.push_back(Slot::of(each));
    if (once_differentiable_) {
      Tensors gradients = off_tape([&] { return call(arguments); });
      std::ranges::copy(input_slots(), std::back_inserter(sources));
      Unrecorded::mark(gradients, sources, [op = own_name_](Mask) {
        fail(op, "the function is once differentiable, so it has no jvp and no second derivative");
      });
      return gradients;
    }

    Tensors values = arguments;
    for (Tensor& each : values) each = each.defined() ? each.detach() : each;
    Provenance provenance;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (sources[i].edge) provenance.follow(arguments[i], i);
    }
    Tensors gradients = call(arguments);
    Unrecorded::mark(gradients, only(sources, provenance.escaped()), [call, values](Mask needed) {
      if (call.ignores_numbers(values, needed)) return;
      fail(call.name,
           "backward computes with numbers from item, to_vector or data_ptr, which the tape cannot "
           "see, so the function has no such derivative; write backward in Tensor ops");
    });
    return gradients;
  }

  std::string own_name_;
  CustomStep backward_;
  std::size_t input_count_;
  std::vector<std::optional<Slot>> outputs_;  ///< Describes those that have a gradient.
  /// For each saved tensor that is neither input nor output, the inputs that it was computed from.
  std::vector<Mask> hidden_sources_;
  bool once_differentiable_;
};

Tensors run_custom(const std::string& name, const Tensors& inputs, const CustomStep& forward,
                   CustomStep backward, const CustomFunctionOptions& options) {
  const OpScope scope(name);
  Tensors outputs = CustomNode::apply(name, inputs, forward, std::move(backward), options);
  scope.finish(outputs);
  return outputs;
}

}  // namespace detail
}  // namespace spool
