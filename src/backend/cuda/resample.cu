#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

template <class T>
void resample_as(const Stream& stream, const task::Resample& task) {
  const Resampling resampling = task.resampling;
  const Lanes lanes = task.lanes;
  const bool transposed = task.transposed;
  const std::int64_t results = transposed ? resampling.from : resampling.to;
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    const std::int64_t position = i / lanes.inner % results;
    const T* lane = in + i / lanes.inner / results * lanes.length * lanes.inner + i % lanes.inner;
    T sum = 0;
    if (!transposed) {
      const Resampling::Band band = resampling.band(position);
      for (std::int64_t k = 0; k < band.count; ++k)
        sum += lane[(band.first + k) * lanes.inner] * static_cast<T>(band.weight(k));
    }
    // The first band that ends beyond this position, by bisection.
    std::int64_t k = 0;
    for (std::int64_t end = transposed ? resampling.to : 0; k < end;) {
      const std::int64_t middle = (k + end) / 2;
      const Resampling::Band band = resampling.band(middle);
      band.first + band.count <= position ? k = middle + 1 : end = middle;
    }
    for (; transposed && k < resampling.to; ++k) {
      const Resampling::Band band = resampling.band(k);
      if (band.first > position) break;
      sum += lane[k * lanes.inner] * static_cast<T>(band.weight(position - band.first));
    }
    out[i] = sum;
  });
}

}  // namespace

void run(const Stream& stream, const task::Resample& task) {
  (task.in.dtype == DType::float32 ? resample_as<float> : resample_as<double>)(stream, task);
}

}  // namespace spool::detail::gpu
