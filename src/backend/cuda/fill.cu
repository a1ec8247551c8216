#include "backend/cuda/launch.cuh"
#include "core/philox.hpp"

namespace spool::detail::gpu {
namespace {

struct Count {
  std::int64_t* out;
  __device__ void operator()(std::int64_t i) const { out[i] = i; }
};

struct Draw {
  std::uint32_t* out;
  std::int64_t words;
  const std::int64_t* state;  ///< Null if `seed` and `counter` hold it.
  std::int64_t seed;
  std::int64_t counter;

  __device__ void operator()(std::int64_t i) const {
    const auto block =
        state != nullptr ? random_block(state[0], state[1] + i) : random_block(seed, counter + i);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      if (4 * i + word < words) out[4 * i + word] = block.v[word];
    }
  }
};

}  // namespace

int oldest_architecture() { return std::min({__CUDA_ARCH_LIST__}) / 10; }

void run(const Stream& stream, const task::Iota& task) {
  for_each(stream, task.out.numel, Count{task.out.as<std::int64_t>()});
}

void run(const Stream& stream, const task::RandomBits& task) {
  const Draw draw{task.out.as<std::uint32_t>(), static_cast<std::int64_t>(task.out.bytes() / 4),
                  task.on_device != nullptr ? task.on_device->as<std::int64_t>() : nullptr,
                  task.key_and_counter[0], task.key_and_counter[1]};
  for_each(stream, ceil_div(draw.words, 4), draw);
}

}  // namespace spool::detail::gpu
