// Ops that bring images to a given size, one axis at a time.
#include "ops/family.hpp"
#include "ops/windows.hpp"

namespace spool {

using namespace detail;

namespace {

/// It keeps the order of the dimensions in memory.
struct Resample {
  Info info;
  Resampling resampling;
  std::int64_t dim;
  bool transposed = false;

  Tensor forward(const Tensor& x) const {
    const Shape order = memory_order(impl(x)), back = inverse_of(order);
    const Tensor packed = x.permute(order).contiguous();
    Shape shape = packed.shape();
    const Lanes lanes = Lanes::along(shape, back[dim]);
    shape[back[dim]] = transposed ? resampling.from : resampling.to;
    const Tensor out = allocate(shape, x.dtype(), x.device());
    launch(task::Resample{resampling, transposed, impl(packed), lanes, impl(out)});
    return out.permute(back);
  }
  void backward(const Tensor& g, Input x) const {
    x.send(apply(Resample{info, resampling, dim, !transposed}, g));
  }
};

void check_sizes(std::string_view op, const Tensor& x, const Shape& size) {
  for (std::size_t d = 0; d < size.size(); ++d) {
    const std::int64_t length = x.size(static_cast<std::int64_t>(d - size.size()));
    if (std::min(length, size[d]) < 1 || std::max(length, size[d]) > INT32_MAX)
      fail(op, "images of shape ", x.shape(), " cannot be brought to size ", size,
           ": each length must be from 1 to 2^31 - 1");
  }
}

/// Resamples the last dimensions of x.
Tensor resampled(std::string_view op, const Tensor& x, const std::vector<Resampling>& axes) {
  const std::int64_t first = x.dim() - std::ssize(axes);
  Tensor out = widened(x);
  const auto pass = [&](std::int64_t dim) {
    const Resampling& axis = axes[dim - first];
    if (axis.from == axis.to && axis.step == 1) return;
    if (is_floating_point(x.dtype())) {
      out = apply(Resample{op, axis, dim}, out);
    } else {
      out = out.index_select(
          dim, apply(Resample{op, axis, 0}, arange(axis.from, {float64, x.device()})).to(int64));
    }
  };
  // The innermost axis is the slowest to resample, so it goes when the images are smallest.
  for (std::int64_t dim = first; dim < x.dim(); ++dim) {
    if (axes[dim - first].to <= axes[dim - first].from) pass(dim);
  }
  for (std::int64_t dim = x.dim(); dim-- > first;) {
    if (axes[dim - first].to > axes[dim - first].from) pass(dim);
  }
  return same_tensor(out, x) ? x.clone() : out.to(x.dtype());
}

Tensor adaptive_pool(std::string_view op, const Tensor& x, const Shape& size, bool takes_max) {
  return composite(op, [&] {
    check_images(op, x, size.size());
    check_dtype(op, x.dtype(), dtypes::floating);
    check_sizes(op, x, size);
    WindowSettings tiles;
    std::vector<Resampling> axes;
    bool is_tiled = true;
    for (std::size_t d = 0; d < size.size(); ++d) {
      const std::int64_t length = x.size(static_cast<std::int64_t>(d - size.size()));
      is_tiled = is_tiled && length % size[d] == 0;
      tiles.size.push_back(length / size[d]);
      tiles.padding.push_back(0);
      tiles.dilation.push_back(1);
      axes.push_back({Resampling::area, length, size[d], 1, false});
    }
    tiles.stride = tiles.size;
    if (!takes_max)
      return is_tiled && count_elements(size) == 1 ? avg_pool(op, x, tiles, true)
                                                   : resampled(op, x, axes);
    if (count_elements(size) == 1 && x.is_contiguous()) {
      const std::int64_t first = x.dim() - std::ssize(size);
      return max(x.flatten(first), -1, true).values.unflatten(first, size);
    }
    if (is_tiled) return max_pool(op, x, tiles);
    Window window;
    for (const Resampling& axis : axes)
      window.axes[window.rank++] = {ceil_div(axis.from, axis.to) + 1, axis.from, 0, 1, axis.to};
    return max_pool(op, x, window);
  });
}

Resampling::Kind kind_of(const InterpolateOptions& options, std::size_t rank) {
  struct Mode {
    std::string_view name;
    Resampling::Kind kind;
    std::size_t rank;  ///< 0 for any.
  };
  static constexpr std::array<Mode, 7> modes{{{"nearest", Resampling::nearest, 0},
                                              {"nearest_exact", Resampling::nearest_exact, 0},
                                              {"linear", Resampling::linear, 1},
                                              {"bilinear", Resampling::linear, 2},
                                              {"trilinear", Resampling::linear, 3},
                                              {"bicubic", Resampling::cubic, 2},
                                              {"area", Resampling::area, 0}}};
  const auto number = static_cast<std::size_t>(options.mode);
  if (number >= modes.size()) fail("interpolate", "there is no mode ", number);
  const Mode& mode = modes[number];
  if (mode.rank != 0 && mode.rank != rank)
    fail("interpolate", "the mode ", mode.name, " is for (batch, channels, ", axis_names(mode.rank),
         ")");
  if (mode.rank == 0 && options.align_corners)
    fail("interpolate", "the mode ", mode.name, " cannot align corners");
  return mode.kind;
}

}  // namespace

template <>
Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr std::string_view op = "interpolate";
  return composite(op, [&] {
    if (impl(x, op).rank() < 3) fail(op, "shape ", x.shape(), " is not (batch, channels, ...)");
    const std::size_t rank = impl(x).rank() - 2,
                      given = options.size.size() + options.scale_factor.size();
    const Resampling::Kind kind = kind_of(options, rank);
    check_dtype(op, x.dtype(),
                kind <= Resampling::nearest_exact ? ordered_types : dtypes::floating);
    if (options.size.empty() == options.scale_factor.empty() || (given != 1 && given != rank))
      fail(op, "give either size or scale_factor, with one number or ", rank, ", for shape ",
           x.shape());
    Shape size;
    std::vector<Resampling> axes;
    for (std::size_t d = 0; d < rank; ++d) {
      const auto from = static_cast<double>(x.shape()[d + 2]);
      const double factor = options.size.empty() ? options.scale_factor[d % given] : 0;
      if (!(factor >= 0 && from * factor <= INT32_MAX))
        fail(op, "the scale factor ", factor, " is out of range");
      size.push_back(options.size.empty() ? static_cast<std::int64_t>(from * factor)
                                          : options.size[d % given]);
      const auto to = static_cast<double>(size.back());
      double step = options.size.empty() ? 1 / factor : from / to;
      if (options.align_corners) step = to > 1 ? (from - 1) / (to - 1) : 0;
      axes.push_back({kind, x.shape()[d + 2], size.back(), step, options.align_corners});
    }
    check_sizes(op, x, size);
    return resampled(op, x, axes);
  });
}

template <>
Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size) {
  return adaptive_pool("adaptive_avg_pool1d", x, as_shape(output_size), false);
}

template <>
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  return adaptive_pool("adaptive_avg_pool2d", x, as_shape(output_size), false);
}

template <>
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size) {
  return adaptive_pool("adaptive_avg_pool3d", x, as_shape(output_size), false);
}

template <>
Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size) {
  return adaptive_pool("adaptive_max_pool1d", x, as_shape(output_size), true);
}

template <>
Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size) {
  return adaptive_pool("adaptive_max_pool2d", x, as_shape(output_size), true);
}

template <>
Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size) {
  return adaptive_pool("adaptive_max_pool3d", x, as_shape(output_size), true);
}

void detail::add_resizing(Registry& registry) {
  using namespace row;
  const auto add_pool = [&]<class Size>(std::string_view name,
                                        Tensor (*pool)(const Tensor&, Size)) {
    registry.add({name, name.find("max") != std::string_view::npos
                            ? "out = the greatest in each of output_size windows"
                            : "out = the mean of each of output_size windows"},
                 pool, images<Size>(),
                 sizes<Size>("output_size", "output_width", 1, "the result's side"));
  };
  add_pool("adaptive_avg_pool1d", adaptive_avg_pool1d<>);
  add_pool("adaptive_avg_pool2d", adaptive_avg_pool2d<>);
  add_pool("adaptive_avg_pool3d", adaptive_avg_pool3d<>);
  add_pool("adaptive_max_pool1d", adaptive_max_pool1d<>);
  add_pool("adaptive_max_pool2d", adaptive_max_pool2d<>);
  add_pool("adaptive_max_pool3d", adaptive_max_pool3d<>);
  using Options = InterpolateOptions;
  const Parameter<Dims> size{
      optional_input("size", "of the result; may be left out").signature, [](const Call& call) {
        return call.input("size").defined() ? Dims(call.input("size").to_vector<std::int64_t>())
                                            : Dims();
      }};
  const Parameter<ScaleFactors> factor{
      attribute("scale_factor", 2, "for all axes, if there is no size").signature,
      [](const Call& call) {
        return call.input("size").defined() ? ScaleFactors()
                                            : ScaleFactors(call.real("scale_factor"));
      }};
  const Parameter<Interpolation> mode{
      attribute("mode", 0,
                "0 nearest, 1 nearest_exact, 2 linear, 3 bilinear, 4 trilinear, 5 bicubic, 6 area")
          .signature,
      [](const Call& call) { return static_cast<Interpolation>(call.integer("mode", 0, 6)); }};
  registry.add(
      {"interpolate", "out = x, resized"}, interpolate, input("x", "(batch, channels, ...)"),
      options(
          Member{&Options::size, size}, Member{&Options::scale_factor, factor},
          Member{&Options::mode, mode},
          Member{&Options::align_corners,
                 attribute<bool>("align_corners", 0, "1 lines up the corner pixels' centres")}));
}

}  // namespace spool
