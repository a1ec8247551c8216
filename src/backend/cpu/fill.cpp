// Fills memory, and copies it to and from the caller's.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"
#include "core/philox.hpp"

#include <cstring>
#include <numeric>

namespace spool::detail::host {

void run(const task::Upload& task) { std::memcpy(task.out.data, task.host, task.out.bytes()); }

void run(const task::Download& task) { std::memcpy(task.host, task.in.data, task.in.bytes()); }

void run(const task::Iota& task) {
  auto* const out = task.out.as<std::int64_t>();
  parallel_for(task.out.numel, 1, [&](std::int64_t begin, std::int64_t end) {
    std::iota(out + begin, out + end, begin);
  });
}

void run(const task::RandomBits& task) {
  const std::int64_t* state =
      task.on_device != nullptr ? task.on_device->as<std::int64_t>() : task.key_and_counter.data();
  const auto bytes = static_cast<std::int64_t>(task.out.bytes());
  const auto key = static_cast<std::uint64_t>(state[0]);
  const std::int64_t start = state[1];
  std::byte* const out = task.out.data;
  const auto draw = loops().random_blocks;  // Its first call may throw, which a worker must not.
  parallel_for(bytes / 16, 24, [=](std::int64_t begin, std::int64_t end) {
    draw(key, start + static_cast<std::uint64_t>(begin), end - begin, out + 16 * begin);
  });
  std::memcpy(out + bytes / 16 * 16, random_block(key, start + bytes / 16).v, bytes % 16);
}

}  // namespace spool::detail::host
