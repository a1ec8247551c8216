#include "dispatch/evaluate.hpp"

#include "backend/launch.hpp"
#include "core/iteration.hpp"
#include "tape/pass.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

/// Views by the graph's numbering of inputs. Only those that a kernel reads are set.
using Inputs = std::array<const View*, max_operands>;

void launch_map(const Kernel& kernel, SharedKernel* owner, const Shape& shape, std::int64_t numel,
                const Inputs& inputs, std::span<const Tensor> outputs, const Scalar* scalars,
                Mask folded = 0) {
  std::array<const View*, max_operands> operands;
  std::size_t count = 0;
  for (const Tensor& output : outputs) operands[count++] = Access::get(output);
  for (const std::size_t input : kernel.program.inputs) operands[count++] = inputs[input];
  launch(task::Map{kernel, shape, numel, {operands.data(), count}, scalars, folded, owner});
}

/// The input whose layout a result copies, so that both are walked in memory order; or null.
const View* layout_model(const Inputs& inputs, Mask reads, const Shape& shape) {
  for (; reads != 0; reads &= reads - 1) {
    const View* input = inputs[lowest(reads)];
    if (input->shape == shape && input->dense()) return input;
  }
  return nullptr;
}

bool is_whole(const ProgramOutput& output) {
  return output.reduce == Reduce::none && !output.is_row;
}

Tensor allocate_output(const ProgramOutput& output, const Shape& shape, Device device,
                       const View* model) {
  return model != nullptr && is_whole(output) ? allocate_like(*model, output.dtype)
                                              : allocate(shape, output.dtype, device);
}

bool can_hold(const View& buffer, const ProgramOutput& output, const Shape& shape) {
  return is_whole(output) && buffer.dtype == output.dtype && buffer.shape == shape;
}

/// Slots: one for each of the kernel's inputs, then the output if backward reads it.
class KernelNode final : public Node {
  using Role = Gradient::Role;

 public:
  KernelNode(const Invocation& call, const Shape& shape, Device device, Mask needs)
      : Node(call.kernel.name),
        kernel_(call.kernel),
        owner_(Ref<SharedKernel>::share(call.owner)),
        scalars_(call.scalars.begin(), call.scalars.end()),
        shape_(shape),
        folded_(call.folded),
        device_(device) {
    output_count = static_cast<std::uint32_t>(kernel_.program.outputs.size());
    for (Mask rest = needs; rest != 0; rest &= rest - 1) {
      const View& input = *Access::get(*call.inputs[lowest(rest)]);
      if (input.shape != shape && is_summed(input, space_of(lowest(rest))))
        summed_ |= bit(lowest(rest));
    }
    const Gradient& gradient =
        kernel_.gradient({.inputs = needs, .seeded = first(output_count), .summed = summed_});
    const bool saves_output = gradient.sources.back().role == Role::output &&
                              has(gradient.kernel.reads, gradient.sources.size() - 1);
    slots.resize(input_count() + (saves_output ? 1 : 0));
    if (saves_output) slots.back().is_output = true;
    for (Mask rest = needs; rest != 0; rest &= rest - 1) {
      const TensorImpl& input = *Access::get(*call.inputs[lowest(rest)]);
      slots[lowest(rest)].edge = input.edge;
      slots[lowest(rest)].describe(input);
    }
    for (Mask rest = gradient.kernel.reads; rest != 0; rest &= rest - 1) {
      const auto [role, index] = gradient.sources[lowest(rest)];
      if (role == Role::input) slots[index].save(*Access::get(*call.inputs[index]));
    }
    enter_tape();
  }

  void backward(Pass& pass) override {
    GradientRequest request;
    Mask reachable = 0;
    for (std::size_t k = 0; k < output_count; ++k) {
      if (!pass.grad(k).defined()) continue;
      request.seeded |= bit(k);
      reachable |= kernel_.output_differentiable[k];
    }
    for (; reachable != 0; reachable &= reachable - 1) {
      if (pass.needs(lowest(reachable))) request.inputs |= bit(lowest(reachable));
    }
    request.summed = request.inputs & summed_;
    Vector<Tensor> outputs;
    if (!pass.create_graph() && may_overwrite()) outputs = plan_in_place(pass, request);
    const Gradient& gradient = kernel_.gradient(request);
    for (auto passed = gradient.passed_on.rbegin();
         !outputs.empty() && passed != gradient.passed_on.rend(); ++passed)
      outputs.erase(outputs.begin() + std::popcount(request.inputs & first(passed->first)));
    outputs.resize(std::popcount(gradient.computed));
    if (!outputs.empty())
      pass.create_graph() ? record(pass, gradient, outputs) : run(pass, gradient, outputs);

    auto output = outputs.begin();
    for (Mask rest = gradient.computed; rest != 0; rest &= rest - 1) {
      const std::size_t i = lowest(rest);
      Tensor result = std::move(*output++);
      if (!has(request.accumulated, i)) pass.send(i, std::move(result));
    }
    for (const auto& [input, output] : gradient.passed_on) {
      const bool is_last = input == gradient.passed_on.back().first;
      pass.send(input, is_last ? pass.take_grad(output) : pass.grad(output));
    }
  }

  std::uint64_t hash_of_numbers() const override {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < kernel_.graph.scalar_count; ++i) {
      const auto value = scalars_[i].to<std::complex<double>>();
      for (const double part : {value.real(), value.imag()})
        hash = mix(hash, std::bit_cast<std::uint64_t>(part));
    }
    return hash;
  }

 private:
  std::size_t input_count() const { return kernel_.graph.input_count; }
  std::int64_t numel() const { return product(shape_, 0, shape_.size()); }

  std::size_t slot_of(Gradient::Source saved) const {
    return saved.role == Role::output ? input_count() : saved.index;
  }

  std::span<const Scalar> scalars_for(const Gradient& gradient) {
    if (scalars_.size() < gradient.kernel.graph.scalar_count)
      scalars_.insert(scalars_.end(), {numel(), count_elements(kept_shape(shape_, folded_))});
    return scalars_;
  }

  /// The positions at which the kernel has a value of this input's gradient.
  Shape space_of(std::size_t input) const {
    return kept_shape(shape_, has(kernel_.row_inputs, input) ? folded_ : 0);
  }
  Shape gradient_shape(std::size_t input) const {
    return has(summed_, input) ? slots[input].value.shape : space_of(input);
  }

  /// With rows of one element, a buffer that looks spare may be one that a later stage reads.
  bool may_overwrite() const {
    return kernel_.row_inputs == 0 || kept_shape(shape_, folded_) != shape_;
  }

  /// Asks for the gradients that the kernel can add to where they are.
  /// Gives them, among undefined tensors for the other inputs that need a gradient.
  Vector<Tensor> plan_in_place(Pass& pass, GradientRequest& request) const {
    Vector<Tensor> totals;
    totals.reserve(input_count());
    // Adding in place makes a gradient an input as well as a result, if the kernel has room for it.
    auto room = static_cast<int>(max_operands - input_count() - output_count - 2) -
                std::popcount(request.inputs);
    for (Mask rest = request.inputs; rest != 0; rest &= rest - 1) {
      const std::size_t i = lowest(rest);
      const bool fits = slots[i].value.shape == shape_ && room-- > 0;
      if (totals.emplace_back(fits ? pass.existing(i) : Tensor()).defined())
        request.accumulated |= bit(i);
    }
    return totals;
  }

  /// The backward kernel is itself a fused function, so evaluating it records its own node.
  void record(Pass& pass, const Gradient& gradient, std::span<Tensor> outputs) {
    Vector<Tensor> tensors(gradient.sources.size());
    Vector<const Tensor*> inputs;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Gradient::Source source = gradient.sources[i];
      if (source.role == Role::seed) {
        tensors[i] = pass.grad(source.index);
      } else if (has(gradient.kernel.reads, i)) {
        tensors[i] = unpack(slot_of(source));
      }
      inputs.push_back(tensors[i].defined() ? &tensors[i] : nullptr);
    }
    Vector<Shape> shapes;
    for (Mask rest = gradient.computed; rest != 0; rest &= rest - 1)
      shapes.push_back(gradient_shape(lowest(rest)));
    evaluate({.kernel = gradient.kernel,
              .inputs = inputs,
              .scalars = scalars_for(gradient),
              .shape = &shape_,
              .owner = owner_.get(),
              .folded = folded_,
              .output_shapes = shapes.data()},
             outputs);
  }

  /// A buffer that dies with this node and can take `output`; undefined if there is none.
  Tensor spare_buffer(Pass& pass, const Gradient& gradient, const ProgramOutput& output) {
    for (std::size_t k = 0; k < output_count && gradient.passed_on.empty(); ++k) {
      const TensorImpl* g = Access::get(pass.grad(k));
      if (g != nullptr && is_scratch(*g) && can_hold(*g, output, shape_)) return pass.grad(k);
    }
    for (const Slot& slot : slots) {
      const View& value = slot.value;
      if (pass.retain_graph() || !slot.saved || !value.storage->exclusive()) continue;
      if (!can_hold(value, output, shape_) || !value.dense()) continue;
      value.storage->set_birth();
      return make_tensor(value);
    }
    return {};
  }

  /// Fills the `outputs` that are undefined, and adds to the others.
  void run(Pass& pass, const Gradient& gradient, std::span<Tensor> outputs) {
    const Kernel& kernel = gradient.kernel;
    Inputs inputs;
    for (Mask rest = kernel.reads; rest != 0; rest &= rest - 1) {
      const Gradient::Source source = gradient.sources[lowest(rest)];
      inputs[lowest(rest)] = source.role == Role::seed    ? Access::get(pass.grad(source.index))
                             : source.role == Role::total ? Access::get(outputs[source.index])
                                                          : &slots[slot_of(source)].value;
    }
    const View* model = layout_model(inputs, kernel.reads, shape_);
    Mask rest = gradient.computed;
    for (std::size_t k = 0; k < outputs.size(); ++k, rest &= rest - 1) {
      const ProgramOutput& output = kernel.program.outputs[k];
      if (!is_whole(output))
        outputs[k] = allocate(gradient_shape(lowest(rest)), output.dtype, device_);
      if (!outputs[k].defined() && may_overwrite())
        outputs[k] = spare_buffer(pass, gradient, output);
      if (!outputs[k].defined()) outputs[k] = allocate_output(output, shape_, device_, model);
    }
    launch_map(kernel, owner_.get(), shape_, numel(), inputs, outputs, scalars_for(gradient).data(),
               folded_);

    // A reused buffer must have one owner again before anything is added to it.
    if (!pass.retain_graph()) free_saved();
    for (std::size_t k = 0; k < output_count && gradient.passed_on.empty(); ++k) pass.take_grad(k);
  }

  const Kernel& kernel_;
  Ref<SharedKernel> owner_;
  Vector<Scalar> scalars_;
  Shape shape_;
  Mask folded_;
  Mask summed_ = 0;
  Device device_;
};

/// Fills `inputs`, and returns one of them, on whose device they all are.
const View& collect_inputs(const Invocation& call, Inputs& inputs) {
  const View* any = nullptr;
  for (Mask rest = call.kernel.reads; rest != 0; rest &= rest - 1) {
    const View& input = impl(*call.inputs[lowest(rest)], call.kernel.name);
    inputs[lowest(rest)] = &input;
    if (any != nullptr && any->device != input.device)
      check_same_device(call.kernel.name, *any, input);
    if (any == nullptr || input.rank() > any->rank()) any = &input;
  }
  if (any != nullptr) return *any;
  const auto unread = std::find_if(call.inputs.begin(), call.inputs.end(),
                                   [](const Tensor* input) { return input != nullptr; });
  if (unread == call.inputs.end()) fail(call.kernel.name, "at least one argument must be a tensor");
  return impl(**unread);
}

Tensor take_temporary(const Invocation& call, const ProgramOutput& output, const Shape& shape) {
  for (Mask rest = call.temporaries & call.kernel.reads; rest != 0; rest &= rest - 1) {
    auto& candidate = const_cast<Tensor&>(*call.inputs[lowest(rest)]);  // An rvalue.
    TensorImpl* tensor = Access::get(candidate);
    if (tensor == nullptr || tensor->leaf || !is_exclusive(*tensor) ||
        !can_hold(*tensor, output, shape))
      continue;
    tensor->edge = {};
    tensor->base = {};
    tensor->untracked = Untracked::no;
    tensor->storage->set_birth();
    will_share(*tensor);
    return std::move(candidate);
  }
  return {};
}

/// A smaller temporary is not worth dropping early.
constexpr std::int64_t least_dropped = 4096;

/// A temporary lasts to the end of the caller's whole expression, and a window that ended before
/// that would have to store it.
void drop_temporaries(const Invocation& call) {
  for (Mask rest = call.temporaries; rest != 0; rest &= rest - 1) {
    auto& temporary = const_cast<Tensor&>(*call.inputs[lowest(rest)]);  // An rvalue.
    const TensorImpl* tensor = Access::get(temporary);
    if (tensor != nullptr && tensor->unique() && !tensor->leaf) temporary = Tensor();
  }
}

}  // namespace

Shape broadcast_shape(const Invocation& call, Mask inputs) {
  Shape shape;
  for (; inputs != 0; inputs &= inputs - 1)
    shape = broadcast(call.kernel.name, shape, impl(*call.inputs[lowest(inputs)]).shape);
  return shape;
}

bool is_summed(const View& input, const Shape& space) {
  return input.numel != product(space, 0, space.size()) && !is_complex(input.dtype);
}

void evaluate(const Invocation& call, std::span<Tensor> outputs) {
  const Kernel& kernel = call.kernel;
  const OpScope scope(kernel.name);
  Inputs inputs;
  const View& widest = collect_inputs(call, inputs);
  bool uniform_shape = call.shape == nullptr && kernel.reads != 0;
  Mask needs = 0;
  for (Mask rest = kernel.reads; rest != 0; rest &= rest - 1) {
    const std::size_t i = lowest(rest);
    TensorImpl& input = *Access::get(*call.inputs[i]);
    uniform_shape =
        uniform_shape && (&input == &widest || input.shape.empty() || input.shape == widest.shape);
    if (grad_enabled && has(kernel.differentiable, i) && edge_of(input)) needs |= bit(i);
  }
  Shape broadcasted;
  if (!uniform_shape)
    broadcasted = call.shape != nullptr ? *call.shape : broadcast_shape(call, kernel.reads);
  const Shape& shape = uniform_shape ? widest.shape : broadcasted;
  const std::int64_t numel = uniform_shape ? widest.numel : count_elements(shape);

  // The node comes first: what it saves is no longer free to be reused.
  const Ref<Node> node(needs != 0 ? new KernelNode(call, shape, widest.device, needs) : nullptr);
  const View* model = uniform_shape && widest.contiguous
                          ? &widest
                          : layout_model(inputs, call.packed ? 0 : kernel.reads, shape);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const ProgramOutput& output = kernel.program.outputs[k];
    if (call.temporaries != 0) outputs[k] = take_temporary(call, output, shape);
    if (!outputs[k].defined())
      outputs[k] = allocate_output(output, is_whole(output) ? shape : call.output_shapes[k],
                                   widest.device, model);
  }
  launch_map(kernel, call.owner, shape, numel, inputs, outputs, call.scalars.data(), call.folded);
  scope.finish(outputs);
  if (call.temporaries != 0 && numel >= least_dropped) drop_temporaries(call);

  if (!node) return;
  node->note_result(impl(outputs[0]));
  if (node->slots.back().is_output) node->slots.back().save(impl(outputs[0]));
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if ((kernel.output_differentiable[k] & needs) != 0)
      impl(outputs[k]).edge = {node, static_cast<std::uint32_t>(k)};
  }
}

void evaluate_into(const Invocation& call, std::span<const Tensor> targets) {
  const std::string_view op = call.kernel.name;
  const OpScope scope(op);
  const View& lead = impl(targets[0], op);
  Inputs inputs;
  Vector<Tensor> copies;
  for (Mask rest = call.kernel.reads; rest != 0; rest &= rest - 1) {
    const Tensor& tensor = *call.inputs[lowest(rest)];
    const View* input = &impl(tensor, op);
    check_same_device(op, lead, *input);
    if (!broadcasts_to(input->shape, lead.shape))
      fail(op, "shape ", input->shape, " does not broadcast to the target's shape ", lead.shape);
    if (std::any_of(targets.begin(), targets.end(),
                    [&](const Tensor& target) { return write_disturbs(impl(target), *input); })) {
      input = &impl(copies.emplace_back(tensor.detach().clone()));
    }
    inputs[lowest(rest)] = input;
  }
  launch_map(call.kernel, call.owner, lead.shape, lead.numel, inputs, targets, call.scalars.data());
  scope.finish(targets);
}

}  // namespace spool::detail
