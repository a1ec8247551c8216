#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

template <class T>
struct MaxPool {
  Window window;
  std::int64_t height, width, channels;
  const T* in;
  T* out;
  std::int64_t* pixels;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t down = window.rows.count(height), across = window.columns.count(width);
    const std::int64_t place = i / channels;
    const T* image = in + place / across / down * height * width * channels + i % channels;
    T best = 0;
    std::int64_t best_pixel = -1;
    for (std::int64_t r = 0; r < window.rows.size; ++r) {
      for (std::int64_t c = 0; c < window.columns.size; ++c) {
        const std::int64_t y = window.rows.at(place / across % down, r),
                           x = window.columns.at(place % across, c);
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        const T value = image[(y * width + x) * channels];
        if (best_pixel >= 0 && !(value > best) && !prelude::is_nan(value)) continue;
        best = value;
        best_pixel = y * width + x;
      }
    }
    out[i] = best;
    pixels[i] = best_pixel;
  }
};

}  // namespace

void max_pool(const Stream& stream, const Window& window, const View& in, const View& out,
              const View& pixels) {
  visit_dtype<DType::float32, DType::float64>(in.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    for_each(stream, out.numel,
             MaxPool<T>{window, in.shape[1], in.shape[2], in.shape[3], in.as<T>(), out.as<T>(),
                        pixels.as<std::int64_t>()});
  });
}

}  // namespace spool::detail::gpu
