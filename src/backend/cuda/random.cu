#include "backend/cuda/packs.cuh"
#include "core/philox.hpp"

namespace spool::detail::gpu {
namespace {

/// Where in Philox's stream a task starts.
class Draws {
 public:
  template <class Task>
  explicit Draws(const Task& task)
      : seed_(task.key_and_counter[0]),
        counter_(task.key_and_counter[1]),
        on_device_(task.on_device != nullptr ? task.on_device->template as<std::uint64_t>()
                                             : nullptr) {}

  __device__ philox4x32_ctr_t operator()(std::int64_t block) const {
    return on_device_ != nullptr ? random_block(on_device_[0], on_device_[1] + block)
                                 : random_block(seed_, counter_ + block);
  }

 private:
  std::uint64_t seed_, counter_;
  const std::uint64_t* on_device_;
};

template <class T>
void drop(const Stream& stream, const task::Drop& task) {
  const Draws draws(task);
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  bool* mask = task.kept != nullptr ? task.kept->as<bool>() : nullptr;
  const std::int64_t count = task.in.numel;
  const auto p = static_cast<float>(task.p);
  const auto scale = static_cast<Wide<T>>(task.p == 1 ? 0 : 1 / (1 - task.p));
  for_each(stream, ceil_div(count, 4), [=] __device__(std::int64_t i) {
    auto values = load_within<4>(in, 4 * i, count);
    const auto block = draws(i);
    prelude::Pack<bool, 4> kept;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      kept.at[k] = static_cast<float>(block.v[k] & 0xFF'FFFF) * 0x1p-24F >= p;
      values.at[k] = kept.at[k] ? values.at[k] * scale : 0;
    }
    store_within(values, out, 4 * i, count);
    if (mask != nullptr) store_within(kept, mask, 4 * i, count);
  });
}

}  // namespace

void run(const Stream& stream, const task::RandomBits& task) {
  const Draws draws(task);
  auto* out = task.out.as<std::uint32_t>();
  const auto words = static_cast<std::int64_t>(task.out.bytes() / 4);
  for_each(stream, ceil_div(words, 4), [=] __device__(std::int64_t i) {
    const auto block = draws(i);
    store_within(prelude::Pack<std::uint32_t, 4>{{block.v[0], block.v[1], block.v[2], block.v[3]}},
                 out, 4 * i, words);
  });
}

void run(const Stream& stream, const task::Drop& task) {
  for_real_type(task.in.dtype, [&](auto element) { drop<decltype(element)>(stream, task); });
}

}  // namespace spool::detail::gpu
