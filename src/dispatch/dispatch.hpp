#pragma once

#include "core/dtype.hpp"
#include "dispatch/evaluate.hpp"

namespace spool::detail {

/// Throws unless `target` has an element of its own at each position, and notes the coming write.
void prepare_write(std::string_view op, const Tensor& target);

/// Writes `source`, broadcast and cast, into `target` on the same device, off the tape.
void write(std::string_view op, const Tensor& target, const Tensor& source);

/// `target.copy_(source)`, in the name of `op`.
Tensor copy_into(std::string_view op, const Tensor& target, const Tensor& source);

/// Throws unless both tensors have one device and one dtype.
void check_alike(std::string_view op, const Tensor& a, const Tensor& b);

/// A narrow float as float32, and anything else as it is.
template <class Value>
Value widened(const Value& value) {
  return value.to(compute_type(value.dtype()));
}

/// A total of elements of `dtype`, rounded to that if it is a narrow float.
inline Tensor rounded_to(DType dtype, const Tensor& total) {
  return is_narrow(dtype) ? total.to(dtype) : total;
}

/// Throws if converting `value` to `dtype` would wrap it or drop an imaginary part.
void check_fits(std::string_view op, const Scalar& value, DType dtype);

/// x with size 1 in each dimension that it was expanded along, off the tape.
inline Tensor without_repeats(const Tensor& x) { return make_tensor(distinct_elements(impl(x))); }

/// `x.to(dtype)`, still expanded where x is, unless each position needs a gradient of its own.
inline Tensor cast_keeping_repeats(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || !impl(x).repeats() || wants_grad(x)) return x.to(dtype);
  return without_repeats(x).to(dtype).expand(x.shape());
}

}  // namespace spool::detail
