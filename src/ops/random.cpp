// Random tensors: a back end makes Philox bits, and a fused function shapes them.
#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "autograd/tensor_impl.hpp"
#include "backend/philox.hpp"
#include "core/dtype.hpp"
#include "ops/dispatch.hpp"
#include "ops/factories.hpp"
#include "ops/step.hpp"

#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

#include <mutex>
#include <numbers>
#include <numeric>

namespace spool {

using namespace detail;

namespace {

constinit std::mutex stream_mutex;
constinit RandomPosition stream{};

RandomPosition reserve_blocks(std::int64_t count) {
  const std::lock_guard lock(stream_mutex);
  return std::exchange(
      stream,
      {stream[0], static_cast<std::int64_t>(stream[1] + static_cast<std::uint64_t>(count))});
}

/// Uniform bits as int32 or int64.
Tensor random_bits(const Shape& shape, DType dtype, Device device) {
  Tensor bits = allocate(shape, dtype, device);
  const View& view = impl(bits);
  const std::int64_t blocks = ceil_div(static_cast<std::int64_t>(view.bytes()), 16);
  if (blocks == 0) return bits;
  if (in_captured_step()) {
    const Tensor position = feed(device, int64, 2, [blocks](void* out) {
      *static_cast<RandomPosition*>(out) = reserve_blocks(blocks);
    });
    backend_of(device).random_bits(view, impl(position).as<std::int64_t>(), true);
  } else {
    backend_of(device).random_bits(view, reserve_blocks(blocks).data(), false);
  }
  return bits;
}

DType bits_for(DType dtype) { return dtype == float64 ? int64 : int32; }

/// In [0, 1), on a grid that `dtype` holds exactly, so that rounding cannot give 1.
Expr unit_interval(Expr bits, DType dtype) {
  constexpr std::array digits{11, 8, 24, 53};
  const std::int64_t grid = std::int64_t{1} << digits.at(static_cast<std::size_t>(dtype) -
                                                         static_cast<std::size_t>(float16));
  return (bits & (grid - 1)).to(compute_type(dtype)) * (1.0 / static_cast<double>(grid));
}

Tensor uniform(const Shape& shape, DType dtype, Device device) {
  return fuse([&](Expr bits) { return unit_interval(bits, dtype).to(dtype); })(
      random_bits(shape, bits_for(dtype), device));
}

Tensor normal(const Shape& shape, DType dtype, Device device) {
  const DType wide = compute_type(dtype);
  const auto box_muller = fuse([&](Expr a, Expr b) {
    return (sqrt(-2 * log(1 - unit_interval(a, wide))) *
            call<"cos">(2 * std::numbers::pi * unit_interval(b, wide)))
        .to(dtype);
  });
  const Tensor radius_bits = random_bits(shape, bits_for(dtype), device);
  return box_muller(radius_bits, random_bits(shape, bits_for(dtype), device));
}

/// Draws a real tensor, or the two parts of a complex one, each times `part_scale`.
Tensor draw(std::string_view op, Tensor (*real)(const Shape&, DType, Device), double part_scale,
            const Shape& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(float32);
  const Device device = options.device.value_or(cpu);
  check_dtype(op, dtype, dtypes::floating | dtypes::complex);
  Tensor values = real(shape, real_type(dtype), device);
  if (is_complex(dtype))
    values =
        call<"complex">(values * part_scale, real(shape, real_type(dtype), device) * part_scale);
  return values.requires_grad_(options.requires_grad);
}

}  // namespace

RandomPosition detail::random_position() { return reserve_blocks(0); }

void detail::set_random_position(RandomPosition position) noexcept {
  const std::lock_guard lock(stream_mutex);
  stream = position;
}

void manual_seed(std::uint64_t seed) { set_random_position({static_cast<std::int64_t>(seed), 0}); }

Tensor get_rng_state() {
  const RandomPosition now = random_position();
  return tensor({now[0], now[1]});
}

void set_rng_state(const Tensor& state) {
  if (state.dtype() != int64 || state.shape() != Shape{2})
    fail("set_rng_state", "a state is int64 of shape (2), not ", state.dtype(), " of shape ",
         state.shape());
  const auto values = state.to_vector<std::int64_t>();
  set_random_position({values[0], values[1]});
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return draw("rand", uniform, 1, shape, options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return draw("randn", normal, std::numbers::sqrt2 / 2, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options) {
  if (low >= high) fail("randint", "the range [", low, ", ", high, ") is empty");
  const DType dtype = options.dtype.value_or(int64);
  for (const std::int64_t bound : {low, high - 1}) check_fits("randint", bound, dtype);
  // A range of 2^63 or more wraps to a negative number; then a draw outside it is moved by that
  // much.
  const auto range =
      static_cast<std::int64_t>(static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low));
  const auto place = fuse([&](Expr bits) {
    return (range > 0 ? bits % range + low : where(bits >= low && bits < high, bits, bits - range))
        .to(dtype);
  });
  return place(random_bits(shape, int64, options.device.value_or(cpu)))
      .requires_grad_(options.requires_grad);
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(int64);
  if (count < 0) fail("randperm", "the count must not be negative, not ", count);
  if (count > 0) check_fits("randperm", count - 1, dtype);
  const Tensor order = feed(options.device.value_or(cpu), int64, count, [count](void* out) {
    auto* values = static_cast<std::int64_t*>(out);
    const auto [seed, counter] = reserve_blocks(count);
    std::iota(values, values + count, 0);
    for (std::int64_t i = 1; i < count; ++i)
      std::swap(values[i], values[random_word(seed, counter + i) % (i + 1)]);
  });
  return order.to(dtype).requires_grad_(options.requires_grad);
}

Tensor rand_like(const Tensor& model, const TensorOptions& options) {
  return rand(model.shape(), like(model, options));
}
Tensor randn_like(const Tensor& model, const TensorOptions& options) {
  return randn(model.shape(), like(model, options));
}
Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                    const TensorOptions& options) {
  return randint(low, high, model.shape(), like(model, options));
}

Tensor dropout(const Tensor& x, double p, bool training) {
  const OpScope scope("dropout");
  check_dtype("dropout", impl(x, "dropout").dtype, dtypes::floating);
  if (!(p >= 0 && p <= 1)) fail("dropout", "p must be from 0 to 1, not ", p);
  if (!training || p == 0) return x;
  const auto thin = fuse(
      [&](Expr value, Expr kept) { return where(kept, value * (p == 1 ? 0 : 1 / (1 - p)), 0); });
  return named("dropout", thin(x, rand_like(x, {.dtype = float32}) >= p));
}

}  // namespace spool
