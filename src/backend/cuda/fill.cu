#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

struct Batch {
  std::byte* start;
  std::int64_t outer_bytes, inner_bytes;
};

}  // namespace

int oldest_architecture() { return std::min({__CUDA_ARCH_LIST__}) / 10; }

void list_matrices(const Stream& stream, std::array<const View*, 3> views, void** addresses) {
  const auto batch_of = [](const View* view) {
    const int size = element_size(view->dtype);
    return Batch{view->data, view->strides[0] * size, view->strides[1] * size};
  };
  const std::array<Batch, 3> batches{batch_of(views[0]), batch_of(views[1]), batch_of(views[2])};
  const std::int64_t inner = views[0]->shape[1], count = views[0]->shape[0] * inner;
  for_each(stream, count, [=] __device__(std::int64_t i) {
#pragma unroll
    for (int k = 0; k < 3; ++k)
      addresses[k * count + i] = batches[k].start + i / inner * batches[k].outer_bytes +
                                 i % inner * batches[k].inner_bytes;
  });
}

void pass_on_faults(const Stream& stream, unsigned* target) {
  const unsigned* own = stream.faults;
  for_each(stream, fault_words, [=] __device__(std::int64_t i) {
    if (const unsigned fault = own[i]; fault != 0) target[i] = fault;
  });
}

void run(const Stream& stream, const task::Iota& task) {
  auto* out = task.out.as<std::int64_t>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) { out[i] = i; });
}

}  // namespace spool::detail::gpu
