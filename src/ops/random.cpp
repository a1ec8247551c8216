// Random tensors: a task makes Philox bits, and a fused function shapes them.
#include "core/philox.hpp"
#include "ops/family.hpp"
#include "ops/random_stream.hpp"

#include <numbers>

namespace spool {

using namespace detail;

namespace {

/// Where a task starts to draw. In a step that is replayed, the host feeds that to the device.
struct Start {
  RandomPosition position;
  Tensor fed;
};

/// For so many bytes each. The first is in the stream. The others are at the same place in the
/// streams of other seeds, so they cost the stream nothing.
template <std::size_t N>
std::array<Start, N> reserve_bytes(std::int64_t bytes, Device device) {
  const std::int64_t blocks = ceil_div(bytes, 16);
  if (blocks == 0) return {};
  const auto reserve = [blocks](void* out) {
    auto* positions = static_cast<RandomPosition*>(out);
    const auto [seed, counter] = positions[0] = reserve_random_blocks(blocks);
    for (std::size_t k = 1; k < N; ++k)
      positions[k] = {static_cast<std::int64_t>(random_word(seed, -k)), counter};
  };
  std::array<RandomPosition, N> positions{};
  const bool is_fed = Observer::replaying() != nullptr;
  const Tensor fed = is_fed ? feed(device, int64, 2 * N, with_present_stream(reserve)) : Tensor();
  if (!is_fed) reserve(positions.data());
  std::array<Start, N> starts;
  for (std::size_t k = 0; k < N; ++k)
    starts[k] = {positions[k], is_fed ? fed.reshape({N, 2})[k] : Tensor()};
  return starts;
}

/// `shape`, after a dimension for each axis along which samples of `vmap` draw apart.
Shape with_axes(Shape shape, const SampleAxes& axes) {
  for (std::size_t k = 0; k < axes.size(); ++k) shape = inserted(shape, k, axes[k].size);
  return shape;
}

Tensor one_for_each(const Tensor& all, const SampleAxes& axes) {
  return axes.empty() ? all : make_tensor(as_samples(impl(all), axes));
}

/// Uniform bits as int32 or int64.
template <std::size_t N>
std::array<Tensor, N> random_bit_sets(const Shape& shape, DType dtype, Device device) {
  std::array<Tensor, N> sets;
  const SampleAxes axes = MappedCall::drawing_axes();
  for (Tensor& bits : sets) bits = allocate(with_axes(shape, axes), dtype, device);
  const auto starts = reserve_bytes<N>(static_cast<std::int64_t>(impl(sets[0]).bytes()), device);
  for (std::size_t k = 0; k < N; ++k)
    launch(task::RandomBits{starts[k].position, Access::get(starts[k].fed), impl(sets[k])});
  for (Tensor& bits : sets) bits = one_for_each(bits, axes);
  return sets;
}

Tensor random_bits(const Shape& shape, DType dtype, Device device) {
  return random_bit_sets<1>(shape, dtype, device)[0];
}

/// The binary digits of a floating-point dtype.
int digits_of(DType dtype) {
  constexpr std::array digits{11, 8, 24, 53};
  return digits.at(static_cast<std::size_t>(dtype) - static_cast<std::size_t>(float16));
}

/// Throws unless `dtype` holds each integer from `least` to `most`.
void check_holds(std::string_view op, DType dtype, std::int64_t least, std::int64_t most) {
  for (const std::int64_t bound : {least, most}) check_fits(op, bound, dtype);
  if (is_integer(dtype)) return;
  const std::int64_t top = dtype == boolean ? 1 : std::int64_t{1} << digits_of(real_type(dtype));
  const std::int64_t bottom = dtype == boolean ? 0 : -top;
  if (least >= bottom && most <= top) return;
  if (least == most && tensor(least).to(dtype).item<long double>() == least) return;
  fail(op, "dtype ", dtype, " does not hold every integer from ", least, " to ", most,
       ", only those from ", bottom, " to ", top, "; use a wider dtype");
}

/// The upper word of the product of two unsigned words.
Expr upper_product(Expr a, Expr b) {
  const auto lower = [](Expr word) { return word & 0xFFFF'FFFF; };
  const auto upper = [&](Expr word) { return lower(word >> 32); };
  const Expr middle = upper(a) * lower(b) + upper(lower(a) * lower(b));
  return upper(a) * upper(b) + upper(middle) + upper(lower(a) * upper(b) + lower(middle));
}

/// The unsigned `range` times the fraction whose 128 bits are `a` and then `b`, rounded down.
Expr fraction_of(Expr range, Expr a, Expr b) {
  const Expr part = a * range;
  const Expr carries = ((part + upper_product(b, range)) ^ INT64_MIN) < (part ^ INT64_MIN);
  return upper_product(a, range) + carries.to(int64);
}

DType bits_for(DType dtype) { return dtype == float64 ? int64 : int32; }

/// In [0, 1), on a grid that `dtype` holds exactly, so that rounding cannot give 1.
Expr unit_interval(Expr bits, DType dtype) {
  const std::int64_t grid = std::int64_t{1} << digits_of(dtype);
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

struct Dropout {
  static constexpr Info info{"dropout"};
  double p;

  Expr thinned(Expr value, Expr kept) const {
    return where(kept, value * (p == 1 ? 0 : 1 / (1 - p)), 0);
  }

  Tensor forward(Saver saver, const Tensor& x) const {
    if (x.is_contiguous() && MappedCall::innermost == nullptr &&
        supports<task::Drop>(x.device(), x.dtype())) {
      Tensor out = allocate(x.shape(), x.dtype(), x.device());
      const Tensor kept = saver.needs_grad(x) ? allocate(x.shape(), boolean, x.device()) : Tensor();
      const auto [start] = reserve_bytes<1>(4 * x.numel(), x.device());
      launch(task::Drop{start.position, Access::get(start.fed), p, impl(x), impl(out),
                        Access::get(kept)});
      saver.keep(kept);
      return out;
    }
    const auto is_kept = [&](Expr bits) { return unit_interval(bits, float32) >= p; };
    const Tensor bits = random_bits(x.shape(), int32, x.device());
    if (!saver.needs_grad(x))
      return fuse([&](Expr value, Expr word) { return thinned(value, is_kept(word)); })(x, bits);
    auto [out, kept] = fuse([&](Expr value, Expr word) {
      return std::array{thinned(value, is_kept(word)), is_kept(word)};
    })(x, bits);
    saver.keep(kept);
    return std::move(out);
  }
  void backward(const Tensor& g, Input x, const Tensor& mask) const {
    x.send(fuse([&](Expr grad, Expr kept) { return thinned(grad, kept); })(g, mask));
  }
};

/// Draws a real tensor, or the two parts of a complex one, each times `part_scale`.
Tensor draw(std::string_view op, Tensor (*real)(const Shape&, DType, Device), double part_scale,
            const Shape& shape, const TensorOptions& options) {
  const DrawingFrom source(options.generator);
  const DType dtype = options.dtype.value_or(default_type());
  check_dtype(op, dtype, inexact_types);
  return new_leaf(op, options, [&](Device device) {
    Tensor values = real(shape, real_type(dtype), device);
    if (!is_complex(dtype)) return values;
    return call<"complex">(values * part_scale, real(shape, real_type(dtype), device) * part_scale);
  });
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return draw("rand", uniform, 1, shape, options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return draw("randn", normal, std::numbers::sqrt2 / 2, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options) {
  const DrawingFrom source(options.generator);
  if (low >= high) fail("randint", "the range [", low, ", ", high, ") is empty");
  const DType dtype = options.dtype.value_or(int64);
  check_holds("randint", dtype, low, high - 1);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const auto range = static_cast<std::int64_t>(count);  // Negative from 2^63 on.
  // So many of the 2^64 words would make some values more likely than others.
  const auto surplus = static_cast<std::int64_t>(-count % count);
  const auto is_inside = [&](Expr bits) { return bits >= low && bits < high; };
  const auto placed = [&](Expr bits) {
    return range > 0 ? bits % range + low : where(is_inside(bits), bits, bits - range);
  };
  if (surplus == 0 || count <= std::uint64_t{1} << 32) {
    return new_leaf("randint", options, [&](Device device) {
      return fuse([&](Expr bits) { return placed(bits).to(dtype); })(
          random_bits(shape, int64, device));
    });
  }
  const auto evenly = fuse([&](Expr bits, Expr a, Expr b) {
    const Expr is_fair = range > 0 ? bits >= INT64_MIN + surplus : is_inside(bits);
    return where(is_fair, placed(bits), fraction_of(Expr(range).to(int64), a, b) + low).to(dtype);
  });
  return new_leaf("randint", options, [&](Device device) {
    return std::apply(evenly, random_bit_sets<3>(shape, int64, device));
  });
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(int64);
  if (count < 0) fail("randperm", "the count must not be negative, not ", count);
  if (count > 0) check_holds("randperm", dtype, 0, count - 1);
  const DrawingFrom source(options.generator);
  const SampleAxes axes = MappedCall::drawing_axes();
  const Shape shape = with_axes({count}, axes);
  const std::int64_t total = count_elements(shape);
  const auto shuffle = with_present_stream([count, total](void* out) {
    for (std::int64_t start = 0; start < total; start += count) {
      auto* values = static_cast<std::int64_t*>(out) + start;
      const auto [seed, counter] = reserve_random_blocks(count);
      std::iota(values, values + count, 0);
      for (std::int64_t i = 1; i < count; ++i)
        std::swap(values[i], values[random_word(seed, counter + i) % (i + 1)]);
    }
  });
  return new_leaf("randperm", options, [&](Device device) {
    const Tensor all = feed(device, int64, total, shuffle).to(dtype);
    return axes.empty() ? all : one_for_each(all.reshape(shape), axes).clone();
  });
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
  return composite("dropout", [&] {
    check_dtype("dropout", impl(x, "dropout").dtype, inexact_types);
    if (!(p >= 0 && p <= 1)) fail("dropout", "p must be from 0 to 1, not ", p);
    if (!training || p == 0) return x;
    return apply(Dropout{p}, x);
  });
}

template <>
Tensor dropout2d(const Tensor& x, double p, bool training) {
  constexpr std::string_view op = "dropout2d";
  return composite(op, [&] {
    check_dtype(op, impl(x, op).dtype, inexact_types);
    if (x.dim() < 2) fail(op, "shape ", x.shape(), " is not (batch, channels, ...)");
    if (!(p >= 0 && p <= 1)) fail(op, "p must be from 0 to 1, not ", p);
    if (!training || p == 0) return x;
    const Tensor bits =
        random_bits(kept_shape(x.shape(), first(x.dim()) & ~Mask{3}), int32, x.device());
    return fuse([&](Expr value, Expr kept) { return Dropout{p}.thinned(value, kept); })(
        x, fuse([&](Expr word) { return unit_interval(word, float32) >= p; })(bits));
  });
}

// These two draw in float64 whatever the dtype, as a coarser grid would bias them.

template <>
Tensor bernoulli(const Tensor& probabilities, const SamplingOptions& options) {
  const DrawingFrom source(options.generator);
  return composite("bernoulli", [&] {
    check_dtype("bernoulli", impl(probabilities, "bernoulli").dtype, dtypes::floating);
    const Tensor p = probabilities.detach();
    if (!queues_tasks(p.device()) && !holds(p >= 0 && p <= 1))
      fail("bernoulli", "a probability is not from 0 to 1");
    return fuse([&](Expr chance, Expr bits) {
      return (unit_interval(bits, float64) < chance.to(float64)).to(p.dtype());
    })(p, random_bits(p.shape(), int64, p.device()));
  });
}

template <>
Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement,
                   const SamplingOptions& options) {
  const DrawingFrom source(options.generator);
  constexpr std::string_view op = "multinomial";
  return composite(op, [&] {
    check_dtype(op, impl(weights, op).dtype, dtypes::floating);
    if (weights.dim() < 1 || weights.dim() > 2 || weights.size(-1) == 0)
      fail(op, "shape ", weights.shape(),
           " is not (classes) or (rows, classes), with at least one class");
    if (num_samples < 1) fail(op, "the number of samples must be positive, not ", num_samples);
    const Tensor given = weights.detach(), peaks = given.amax(-1, true);
    if (!holds(given.amin(-1, true) >= 0 && isfinite(peaks) && peaks > 0))
      fail(op, "a weight is negative, infinite or NaN, or a row has none above 0");
    if (replacement || num_samples == 1) {
      const Tensor rows = given.reshape({-1, given.size(-1)}), row_peaks = peaks.reshape({-1, 1});
      const Tensor places = uniform({rows.size(0), num_samples}, float64, given.device());
      // On the CPU a block's running sums stay in the cache.
      const std::int64_t block =
          queues_tasks(given.device()) ? INT64_MAX / 2 : ceil_div(1 << 16, given.size(-1));
      std::vector<Tensor> drawn;
      for (std::int64_t start = 0; start == 0 || start < rows.size(0); start += block) {
        const auto part = [&](const Tensor& x) { return x.slice(0, start, start + block); };
        const Tensor ends = cumsum(
            given.dtype() == float64 ? part(rows) / part(row_peaks) : part(rows).to(float64), -1);
        drawn.push_back(searchsorted(ends, part(places) * ends.slice(-1, -1), {.right = true}));
      }
      return given.dim() == 1 ? drawn[0][0] : cat(drawn);
    }
    if (!holds((given > 0).sum(-1) >= num_samples))
      fail(op, "without replacement, ", num_samples,
           " samples need as many weights above 0 in each row");
    // Each class waits for an exponential time at the rate of its weight, and the earliest win.
    const auto speed = fuse([&](Expr weight, Expr bits) {
      return where(weight > 0,
                   weight.to(float64) / peaks / abs(log(1 - unit_interval(bits, float64))), -1);
    });
    return topk(speed(given, random_bits(given.shape(), int64, given.device())), num_samples)
        .indices;
  });
}

void detail::add_random(Registry& registry) {
  using namespace row;
  registry.add(
      {"dropout2d", "out = 0 for a channel with probability p, else x / (1 - p)", inexact_types},
      dropout2d, input("x", "(batch, channels, ...)"),
      attribute<double>("p", 0.5, "the probability"),
      attribute<bool>("training", 1, "0 gives x as it is"));
  registry.add(
      without_gradient("bernoulli", "out = 1 with probability x, else 0", dtypes::floating),
      [](const Tensor& x) { return bernoulli(x); }, input("x", "probabilities"));
  registry.add(
      without_gradient("multinomial", "out = positions, drawn in proportion to x",
                       dtypes::floating),
      [](const Tensor& x, std::int64_t count, bool replacement) {
        return multinomial(x, count, replacement);
      },
      input("x", "weights"), attribute("num_samples", 1, "for each row"),
      attribute<bool>("replacement", 0, "1 lets a position recur"));
  registry.add({"dropout", "out = 0 with probability p, else x / (1 - p)", inexact_types}, dropout,
               input(), attribute<double>("p", 0.5, "the probability"),
               attribute<bool>("training", 1, "0 gives x as it is"));
}

}  // namespace spool
