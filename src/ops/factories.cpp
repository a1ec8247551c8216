#include "ops/factories.hpp"

#include <spool/fuse.hpp>

#include <algorithm>
#include <cmath>

namespace spool {

using namespace detail;

namespace {

/// 2 if the distance between two numbers overflows, which that between their halves does not.
double unit_between(double start, double end) { return std::isinf(end - start) ? 2 : 1; }

}  // namespace

Tensor detail::iota(std::int64_t count, Device device) {
  Tensor positions = allocate({count}, int64, device);
  launch(task::Iota{impl(positions)});
  return positions;
}

TensorOptions detail::like(const Tensor& model, const TensorOptions& options) {
  return {options.dtype.value_or(model.dtype()), options.device.value_or(model.device()),
          options.requires_grad, options.generator};
}

Literal::Literal(std::initializer_list<Literal> rows) {
  for (const Literal& row : rows) {
    if (row.shape != rows.begin()->shape)
      fail("tensor", "the rows have different shapes, ", rows.begin()->shape, " and ", row.shape);
    values.insert(values.end(), row.values.begin(), row.values.end());
  }
  shape = inserted(rows.size() == 0 ? Shape() : rows.begin()->shape, 0,
                   static_cast<std::int64_t>(rows.size()));
}

Tensor tensor(const Literal& values, const TensorOptions& options) {
  DType natural = values.values.empty() ? float64 : boolean;
  for (const Scalar& value : values.values) natural = std::max(natural, value.dtype());
  const DType dtype = options.dtype.value_or(default_type(natural));
  const DType staged = compute_type(dtype);
  std::vector<std::byte> bytes(values.values.size() * element_size(staged));
  for (std::size_t i = 0; i < values.values.size(); ++i) {
    check_fits("tensor", values.values[i], dtype);
    store_scalar(values.values[i], staged, &bytes[i * element_size(staged)]);
  }
  return from_host(bytes.data(), values.values.size(), staged, values.shape,
                   {dtype, options.device, options.requires_grad});
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return allocate(shape, options.dtype.value_or(default_type()), options.device.value_or(cpu))
      .requires_grad_(options.requires_grad);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_type(value.dtype()));
  check_fits("full", value, dtype);
  return new_leaf("fill", options, [&](Device device) {
    Tensor result = allocate(shape, dtype, device);
    evaluate_into({fill_kernel(value.dtype(), dtype), {}, {&value, 1}}, {&result, 1});
    return result;
  });
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const DType natural = std::max({start.dtype(), end.dtype(), step.dtype(), int64});
  const DType dtype = options.dtype.value_or(default_type(natural));
  check_dtype("arange", natural == complex128 ? natural : dtype,
              dtypes::integer | dtypes::floating);
  const double unit = unit_between(start.to<double>(), end.to<double>());
  const double first = start.to<double>() / unit, stride = step.to<double>() / unit;
  // Long double holds every int64, so the count of an integer range is exact.
  const long double steps =
      natural == int64 ? (end.to<long double>() - start.to<long double>()) / step.to<long double>()
                       : (end.to<double>() / unit - first) / stride;
  if (!(steps >= 0 && steps < 0x1p62L) || !std::isfinite(step.to<double>()))
    fail("arange", "steps of ", step.to<double>(), " do not lead from ", start.to<double>(), " to ",
         end.to<double>());
  const auto count = static_cast<std::int64_t>(std::ceil(steps));
  if (count != 0) {
    check_fits("arange", start, dtype);
    if (dtype != int64 || natural != int64)
      check_fits("arange", (first + static_cast<double>(count - 1) * stride) * unit, dtype);
  }
  const auto affine = fuse([&](Expr i) {
    return (natural == int64 ? i * step + start : (i.to(float64) * stride + first) * unit)
        .to(dtype);
  });
  return new_leaf("arange", options, [&](Device device) { return affine(iota(count, device)); });
}

Tensor arange(Scalar start, Scalar end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}
Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
  if (steps < 0) fail("linspace", "the number of steps must not be negative, not ", steps);
  const DType dtype = options.dtype.value_or(default_type());
  for (const double bound : {start, end}) check_fits("linspace", bound, dtype);
  const double unit = unit_between(start, end), first = start / unit, last = end / unit;
  const double step = steps > 1 ? (last - first) / static_cast<double>(steps - 1) : 0;
  // Each half counts from its own end, so that both ends are exact.
  const auto place = fuse([&](Expr index) {
    const Expr i = index.to(float64);
    const Expr is_early = index < (steps + 1) / 2;
    return (where(is_early, first + i * step, last - (steps - 1 - i) * step) * unit).to(dtype);
  });
  return new_leaf("linspace", options, [&](Device device) { return place(iota(steps, device)); });
}

Tensor eye(std::int64_t height, std::int64_t width, const TensorOptions& options) {
  count_elements({height, width});
  const auto diagonal = fuse([&](Expr row, Expr column) {
    return (row == column).to(options.dtype.value_or(default_type()));
  });
  return new_leaf("eye", options, [&](Device device) {
    return diagonal(iota(height, device).unsqueeze(1), iota(width, device));
  });
}

Tensor eye(std::int64_t size, const TensorOptions& options) { return eye(size, size, options); }

Tensor empty_like(const Tensor& model, const TensorOptions& options) {
  return empty(model.shape(), like(model, options));
}
Tensor zeros_like(const Tensor& model, const TensorOptions& options) {
  return zeros(model.shape(), like(model, options));
}
Tensor ones_like(const Tensor& model, const TensorOptions& options) {
  return ones(model.shape(), like(model, options));
}
Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options) {
  return full(model.shape(), value, like(model, options));
}

}  // namespace spool
