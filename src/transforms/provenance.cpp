#include "transforms/provenance.hpp"

#include "core/dtype.hpp"
#include "core/iteration.hpp"
#include "program/kernel.hpp"

#include <spool/elementwise.hpp>
#include <spool/factories.hpp>
#include <spool/operators.hpp>

#include <numbers>

namespace spool::detail {
namespace {

/// False if the kernel's derivative for that input is zero, as it is for a mask or a `sign`.
bool varies_with(const Kernel& kernel, std::size_t input) {
  if (!has(kernel.differentiable, input)) return false;
  const std::size_t outputs = kernel.program.outputs.size();
  if (kernel.graph.input_count + outputs >= max_operands) return true;
  const Gradient& gradient = kernel.gradient({.inputs = bit(input), .seeded = first(outputs)});
  return gradient.kernel.reads != 0 || !gradient.passed_on.empty();
}

/// A copy with the same strides. Each element moves by an amount of its own, so that no sum or
/// ratio hides the change.
Tensor distorted(const View& view, double side) {
  const Unobserved unobserved;
  const GradMode mode(false);
  const Tensor x = make_tensor(distinct_elements(view));
  const Tensor uneven = arange(x.numel(), {float64, view.device}) * std::numbers::phi % 1 + 1;
  const Tensor step =
      uneven.reshape(x.shape()) * (side * (is_narrow(view.dtype) ? 0x1p-5 : 0x1p-10));
  Tensor direction = x + where(real(x) < 0, -1, 1);
  if (is_complex(view.dtype)) direction += std::complex(0.0, 1.0);
  const Tensor copy = allocate_like(view, view.dtype);
  make_tensor(distinct_elements(impl(copy))).copy_(x + step * direction);
  return copy;
}

}  // namespace

void Provenance::follow(const Tensor& tensor, std::size_t source) {
  origins_[impl(tensor).storage.get()].sources |= bit_of(source);
}

Mask Provenance::of(const View& view) const {
  const auto entry = origins_.find(view.storage.get());
  return entry != origins_.end() && is_differentiable(view.dtype) ? entry->second.sources : 0;
}

Mask Provenance::possibly_of(const View& view) const {
  const auto entry = origins_.find(view.storage.get());
  const bool is_new =
      view.storage->is_borrowed() || (entry != origins_.end() && entry->second.is_new);
  return of(view) | (is_new && is_differentiable(view.dtype) ? escaped_ : 0);
}

void Provenance::distort(Mask sources, double side) {
  distorted_ = sources;
  side_ = side;
}

void Provenance::allocated(const View& tensor) {
  origins_[tensor.storage.get()] = {.is_new = true};
}

void Provenance::fed(const View& input, const Kernel& kernel, std::size_t position) {
  if (of(input) != 0 && varies_with(kernel, position)) read(input);
}

void Provenance::wrote(const View& output) {
  Mask& sources = origins_[output.storage.get()].sources;
  // What was there before still counts if another view can see it.
  sources = (depth() != 0 ? operands_ : 0) | (output.storage->exclusive() ? 0 : sources);
}

void Provenance::returned(const Tensor& result) {
  const auto entry = origins_.find(impl(result).storage.get());
  if (depth() != 0 && entry != origins_.end() && entry->second.is_new)
    entry->second.sources |= operands_;
}

// What a custom function reads within this code is its own affair: it has a backward for it.
void Provenance::exposes(Tensor& tensor) {
  if (depth() != 0 || tensor.numel() == 0) return;
  const Mask sources = of(impl(tensor));
  escaped_ |= sources;
  if ((sources & distorted_) != 0) tensor = stand_ins_.emplace_back(distorted(impl(tensor), side_));
}

}  // namespace spool::detail
