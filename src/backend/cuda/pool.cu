#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

template <class T>
struct MaxPool {
  Window window;
  std::array<std::int64_t, Window::max_rank> lengths;
  std::int64_t channels, per_image;
  const T* in;
  T* out;
  std::int64_t* pixels;

  __device__ void operator()(std::int64_t i) const {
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
  }
};

}  // namespace

void run(const Stream& stream, const task::Pool& task) {
  const View& in = task.in;
  std::array<std::int64_t, Window::max_rank> lengths{};
  std::copy_n(in.shape.begin() + 1, task.window.rank, lengths.begin());
  visit_dtype<DType::float32, DType::float64>(in.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    for_each(stream, task.out.numel,
             MaxPool<T>{task.window, lengths, in.shape[in.rank() - 1], in.numel / in.shape[0],
                        in.as<T>(), task.out.as<T>(), task.pixels.as<std::int64_t>()});
  });
}

}  // namespace spool::detail::gpu
