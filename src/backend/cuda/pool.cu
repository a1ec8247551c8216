#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

/// Of images with the channels last, in a form that a kernel can capture.
std::array<std::int64_t, Window::max_rank> image_lengths(const Shape& shape) {
  std::array<std::int64_t, Window::max_rank> lengths{};
  std::copy(shape.begin() + 1, shape.end() - 1, lengths.begin());
  return lengths;
}

template <class T>
void max_pool(const Stream& stream, const task::Pool& task) {
  const Window window = task.window;
  const Shape& shape = task.in.shape;
  const auto lengths = image_lengths(shape);
  const std::int64_t channels = shape[shape.size() - 1], per_image = task.in.numel / shape[0];
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  auto* pixels = task.pixels.as<std::int64_t>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    const Patch patch(window, lengths.data(), window.rank, i / channels);
    const T* image = in + patch.image * per_image + i % channels;
    T best = 0;
    std::int64_t best_pixel = -1;
    for (std::int64_t k = 0; k < patch.count; ++k) {
      const std::int64_t pixel = patch[k].pixel;
      const T value = image[pixel * channels];
      if (best_pixel >= 0 && !(value > best) && !prelude::is_nan(value)) continue;
      best = value;
      best_pixel = pixel;
    }
    out[i] = best;
    pixels[i] = best_pixel;
  });
}

template <class T>
void unpool(const Stream& stream, const task::Unpool& task) {
  const Window window = task.window;
  const Shape& shape = task.out.shape;
  const auto lengths = image_lengths(shape);
  const std::int64_t channels = shape[shape.size() - 1],
                     pixel_count = product(shape, 1, window.rank + 1),
                     per_image = task.in.numel / shape[0];
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  const auto* pixels = task.pixels.as<std::int64_t>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    const std::int64_t pixel = i / channels % pixel_count;
    const std::int64_t start = i / channels / pixel_count * per_image + i % channels;
    T total = 0;
    // Number k of the windows that reach over this pixel, until k is past them all.
    for (std::int64_t k = 0, count = 1; k < count; ++k) {
      std::int64_t place = 0, unit = channels, rest = k, position = pixel;
      count = 1;
      for (std::size_t d = window.rank; d-- > 0 && count > 0; position /= lengths[d]) {
        const Window::Axis& axis = window.axes[d];
        const std::int64_t at = position % lengths[d] + axis.padding,
                           windows = axis.count(lengths[d]);
        const std::int64_t first = at < axis.reach() ? 0 : (at - axis.reach()) / axis.stride + 1;
        const std::int64_t over = std::min(at / axis.stride + 1, windows) - first;
        if ((count *= over) <= 0) break;
        place += (first + rest % over) * unit;
        rest /= over;
        unit *= windows;
      }
      if (count > 0 && pixels[start + place] == pixel) total += in[start + place];
    }
    out[i] = total;
  });
}

}  // namespace

void run(const Stream& stream, const task::Unpool& task) {
  (task.in.dtype == DType::float32 ? unpool<float> : unpool<double>)(stream, task);
}

void run(const Stream& stream, const task::Pool& task) {
  (task.in.dtype == DType::float32 ? max_pool<float> : max_pool<double>)(stream, task);
}

}  // namespace spool::detail::gpu
