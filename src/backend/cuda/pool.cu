#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

template <class T>
void max_pool(const Stream& stream, const task::Pool& task) {
  const Window window = task.window;
  const Shape& shape = task.in.shape;
  std::array<std::int64_t, Window::max_rank> lengths{};
  std::copy_n(shape.begin() + 1, window.rank, lengths.begin());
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

}  // namespace

void run(const Stream& stream, const task::Pool& task) {
  (task.in.dtype == DType::float32 ? max_pool<float> : max_pool<double>)(stream, task);
}

}  // namespace spool::detail::gpu
