// Shares attention out between threads.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {
namespace {

/// The most that `Loops::attend` takes.
std::int64_t scratch_floats(const task::Attend& task) {
  const std::int64_t keys = task.key.shape[2];
  const std::int64_t width =
      ceil_div(std::max(task.key.shape[3], task.value.shape[3]), panel_width) * panel_width;
  // Keys, values and their gradients; scores, theirs, and the mask or dropout's factors; and a
  // block of queries each way round.
  return 4 * keys * width + panel_width * (3 * keys + 2 * width + 2);
}

/// Uninitialised and contiguous.
View another(const View& model) {
  View view = model.repacked(model.shape);
  view.storage = Storage::allocate(cpu_backend().allocator(), view.bytes());
  view.data = view.storage->data();
  return view;
}

/// total += part, for a contiguous `part`. The features of both are.
void add_to(const View& total, const View& part) {
  const std::int64_t heads = total.shape[1], keys = total.shape[2], features = total.shape[3];
  parallel_for(total.numel / features, features, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      float* sums = total.as<float>() + row / keys / heads * total.strides[0] +
                    row / keys % heads * total.strides[1] + row % keys * total.strides[2];
      loops().primitive[Prim::add][float32](sums, sums, part.as<float>() + row * features, sums,
                                            sums, features);
    }
  });
}

}  // namespace

void run(const task::Attend& task) {
  const std::int64_t heads = task.key.shape[0] * task.key.shape[1];
  const std::int64_t blocks =
      task.query.shape[1] / task.key.shape[1] * ceil_div(task.query.shape[2], panel_width);
  const int threads = threads_for(task.query.numel * task.key.shape[2] / 4, heads * blocks);
  // Heads that are too few to share out evenly are split, and each split has gradients of its own.
  const std::int64_t splits =
      heads % threads == 0 ? 1 : std::min(blocks, ceil_div(2L * threads, heads));
  std::vector<std::array<View, 2>> partials;
  for (std::int64_t split = 1; task.is_backward() && split < splits; ++split)
    partials.push_back({another(task.key), another(task.value)});

  const std::int64_t floats = scratch_floats(task);
  const Ref<Storage> scratch =
      Storage::allocate(cpu_backend().allocator(), threads * floats * sizeof(float));
  parallel_parts(threads, threads, [&](int thread, std::int64_t /*begin*/, std::int64_t /*end*/) {
    // In turns, as neighbouring heads have masks that hide as much.
    for (std::int64_t item = thread; item < heads * splits; item += threads) {
      const std::int64_t split = item % splits;
      task::Attend own = task;
      for (std::size_t i = 0; task.is_backward() && split != 0 && i < 2; ++i)
        own.grads[1 + i] = &partials[split - 1][i];
      loops().attend(own, {item / splits, split, splits},
                     reinterpret_cast<float*>(scratch->data()) + thread * floats);
    }
  });
  for (const auto& [key, value] : partials) {
    add_to(*task.grads[1], key);
    add_to(*task.grads[2], value);
  }
}

}  // namespace spool::detail::host
