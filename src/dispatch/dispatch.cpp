// From a call of an elementwise op to its kernel, out of place and in place.
#include "dispatch/dispatch.hpp"

#include "dispatch/apply.hpp"
#include "program/trace.hpp"

#include <spool/factories.hpp>

#include <algorithm>

namespace spool {
namespace detail {
namespace {

using KernelCache = Memo<std::uint64_t, Kernel, 32>;

KernelCache& kernels_of(const OpDef& op) {
  const std::atomic_ref slot(op.kernels);
  void* cache = slot.load(std::memory_order_acquire);
  if (cache == nullptr) {
    auto fresh = std::make_unique<KernelCache>();
    if (slot.compare_exchange_strong(cache, fresh.get())) cache = fresh.release();
  }
  return *static_cast<KernelCache*>(cache);
}

/// Which of the integer dtypes hold `value`, as a number below 16.
std::uint64_t range_class(const Scalar& value) {
  std::uint64_t holders = 0;
  for (const DType dtype : {uint8, int8, int16, int32})
    holders = holders << 1 | (fits(value, dtype) ? 1 : 0);
  return holders;
}

/// An op's operands, sorted into tensors and numbers, with the kernel that takes them.
class Binding {
 public:
  // Members start uninitialised: only the counted entries are read.
  Binding(const OpDef& op, std::span<const Operand> operands) {
    // A byte for each operand holds all that tracing can depend on.
    constexpr std::uint64_t zero_dim = 0x10, tensor = 0x20, repeated = 0x30, ranged = 0x40;
    std::uint64_t signature = 0;
    bool has_narrow_integer = false;
    for (const Operand& operand : operands) {
      signature <<= 8;
      if (operand.tensor == nullptr) {
        signature |= static_cast<std::uint64_t>(operand.scalar.dtype());
        new (&scalars_.values[scalar_count_++]) Scalar(operand.scalar);
        continue;
      }
      const View& view = impl(*operand.tensor, op.info.name);
      std::size_t i = 0;
      while (i < tensor_count_ && !same_tensor(*tensors_[i], *operand.tensor)) ++i;
      if (i < tensor_count_) {
        signature |= repeated | i;
        temporaries_ &= ~bit(i);
        continue;
      }
      signature |=
          (view.shape.empty() ? zero_dim : tensor) | static_cast<std::uint64_t>(view.dtype);
      has_narrow_integer = has_narrow_integer || (is_integer(view.dtype) && view.dtype != int64);
      if (operand.temporary != nullptr) temporaries_ |= bit(i);
      tensors_[tensor_count_++] = operand.tensor;
    }
    for (std::size_t i = 0; has_narrow_integer && i < operands.size(); ++i) {
      if (operands[i].tensor != nullptr || operands[i].scalar.dtype() != int64) continue;
      const std::size_t shift = 8 * (operands.size() - 1 - i);
      signature = (signature & ~(std::uint64_t{0xFF} << shift)) |
                  (ranged | range_class(operands[i].scalar)) << shift;
    }
    if (default_type() == float64) signature |= std::uint64_t{1} << 63;
    kernel_ =
        &kernels_of(op).get(signature, mix(0, signature), [&] { return trace(op, operands); });
  }

  Invocation invocation() const {
    return {*kernel_,
            {tensors_.data(), tensor_count_},
            {scalars_.values.data(), scalar_count_},
            temporaries_};
  }

 private:
  static Kernel trace(const OpDef& op, std::span<const Operand> operands) {
    Graph graph;
    {
      Arguments arguments;
      Trace trace(graph, &arguments);
      trace.output(trace_op(op, operands));
    }
    return {op.info.name, std::move(graph), true};
  }

  union Scalars {
    Scalars() {}  // NOLINT(*-use-equals-default): leaves them uninitialised
    std::array<Scalar, max_arity> values;
  };

  const Kernel* kernel_;
  std::array<const Tensor*, max_arity> tensors_;
  Scalars scalars_;
  std::size_t tensor_count_ = 0;
  std::size_t scalar_count_ = 0;
  Mask temporaries_ = 0;
};

/// Writes a source into the target, or if that is undefined a number. The old elements no longer
/// count.
struct Overwrite {
  Info info;
  Scalar number = 0;

  void forward(const Tensor& target, const Tensor& source) const {
    if (source.defined())
      return evaluate_into({cast_kernel(source.dtype(), target.dtype()), std::array{&source}},
                           {&target, 1});
    evaluate_into({fill_kernel(number.dtype(), target.dtype()), {}, {&number, 1}}, {&target, 1});
  }
  static void backward(Tensor g, Input before, Input source) {
    if (before.needs_grad()) before.send(zeros_like(g));
    source.send(std::move(g));
  }
};

void check_broadcasts_to_target(std::string_view op, const Tensor& source, const Tensor& target) {
  const Shape& from = impl(source, op).shape;
  const Shape& to = impl(target, op).shape;
  if (!broadcasts_to(from, to))
    fail(op, "shape ", from, " does not broadcast to the target's shape ", to);
}

}  // namespace

void check_alike(std::string_view op, const Tensor& a, const Tensor& b) {
  check_same_device(op, impl(a, op), impl(b, op));
  if (a.dtype() != b.dtype())
    fail(op, "the dtypes differ, ", a.dtype(), " and ", b.dtype(), "; cast one with to(dtype)");
}

void check_fits(std::string_view op, const Scalar& value, DType dtype) {
  if (fits(value, dtype)) return;
  if (is_complex(value.dtype()))
    fail(op, "the value ", value.to<std::complex<double>>(), " does not fit dtype ", dtype);
  fail(op, "the value ", value.to<double>(), " is out of range for dtype ", dtype);
}

void prepare_write(std::string_view op, const Tensor& target) {
  const View& view = impl(target, op);
  if (impl(target).is_unallocated)
    fail(op,
         "the target is unallocated; give it values with load_state_dict, set_data or nn::init");
  if (view.storage->is_read_only())
    fail(op,
         "the target is memory that from_blob was given as const, or with strides that overlap; "
         "clone() it first");
  if (view.repeats())
    fail(op, "several elements of the target share memory, as after expand(); clone() it first");
  Observer::tell(&Observer::will_write, target);
}

void write(std::string_view op, const Tensor& target, const Tensor& source) {
  prepare_write(op, target);
  Overwrite{op}.forward(target, source);
}

Tensor run_op(const OpDef& op, std::span<const Operand> operands) {
  return evaluate(Binding(op, operands).invocation());
}

void run_in_place(const OpDef& op, const Tensor& target, std::initializer_list<Operand> others) {
  const std::string_view name = op.info.name;
  std::array<Operand, 3> operands{target, 0, 0};
  std::copy(others.begin(), others.end(), operands.begin() + 1);
  const Tensor* source = nullptr;  // One that needs a gradient, if any does.
  for (const Operand& other : others) {
    if (other.expr != nullptr) fail(name, "a traced value cannot be written into a Tensor");
    if (other.tensor == nullptr) continue;
    check_broadcasts_to_target(name, *other.tensor, target);
    if (wants_grad(*other.tensor)) source = other.tensor;
  }
  const Binding binding(op, {operands.data(), op.arity});
  Invocation call = binding.invocation();
  call.temporaries = 0;
  const DType result_type = call.kernel.program.outputs[0].dtype;
  if (!can_store(result_type, target.dtype()))
    fail(name, "the result has dtype ", result_type, ", which cannot be stored in place in ",
         target.dtype());
  const bool recorded = is_differentiable(target.dtype()) &&
                        (write_changes_history(impl(target)) || source != nullptr);
  if (recorded) check_rewritable(name, impl(target));
  prepare_write(name, target);
  if (!recorded && result_type == target.dtype()) return evaluate_into(call, {&target, 1});
  const Tensor result = evaluate(call);
  if (const Edge& edge = impl(result).edge) edge.node->unshare(*impl(target).storage);
  const Tensor stored = result.to(target.dtype());
  if (stored.requires_grad()) {
    write(name, target, stored);
    rewrite_history(target, impl(stored).edge);
  } else {
    apply_in_place(Overwrite{name}, target, stored);
  }
}

}  // namespace detail

using namespace detail;

Tensor Tensor::to(DType dtype) const {
  const DType own = impl(*this, "to").dtype;
  return own == dtype ? *this : evaluate({cast_kernel(own, dtype), std::array{this}});
}

Tensor Tensor::clone() const {
  const DType own = impl(*this, "clone").dtype;
  return evaluate({.kernel = cast_kernel(own, own), .inputs = std::array{this}, .packed = true});
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor detail::copy_into(std::string_view op, const Tensor& target, const Tensor& source) {
  check_broadcasts_to_target(op, source, target);
  const bool has_gradient = wants_grad(source) && is_differentiable(target.dtype());
  const Tensor value = (has_gradient ? source.to(target.dtype()) : source).to(target.device());
  return apply_in_place(Overwrite{op}, target, value);
}

Tensor Tensor::copy_(const Tensor& source) const {
  return detail::copy_into("copy_", *this, source);
}

Tensor Tensor::fill_(Scalar value) const {
  check_fits("fill_", value, dtype());
  return apply_in_place(Overwrite{"fill_", value}, *this, Tensor());
}

}  // namespace spool
