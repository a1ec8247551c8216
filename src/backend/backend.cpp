#include "backend/backend.hpp"

#include "backend/elements.hpp"
#include "backend/fusion/deferral.hpp"
#include "core/dtype.hpp"
#include "core/fork.hpp"

#include <mutex>

namespace spool {
namespace detail {
namespace {

// Back ends are never destroyed: a user's static tensors may outlive any static of ours.
std::array<std::atomic<Backend*>, 256> gpus;
std::atomic<int> latest_gpu = -1;  ///< The index of the last to have started.

Backend& start_gpu(Device device) {
  static std::mutex mutex;
  const ForkDelay delay;
  const std::lock_guard lock(mutex);
  auto& slot = gpus[device.index()];
  if (slot == nullptr) {
    if (!cuda_problem().empty()) fail(to_string(device), "CUDA is not available: ", cuda_problem());
    slot = start_cuda_backend(device);
    latest_gpu = device.index();
  }
  return *slot;
}

/// For a caller who is to see the device as if no work had been put off.
Backend& caught_up(Device device, std::string_view cause) {
  fusion::finish_all(device, cause);
  return backend_of(device);
}

}  // namespace

Backend& backend_of(Device device) {
  if (device.is_cpu()) return cpu_backend();
  Backend* backend = gpus[device.index()].load(std::memory_order_acquire);
  return backend != nullptr ? *backend : start_gpu(device);
}

void check_reachable(std::string_view op, const View& view) {
  backend_of(view.device);
  // Starting CUDA only to ask would cost a program that uses no GPU a second.
  const int latest = latest_gpu;
  const Device asked = view.device.is_cuda() || latest < 0 ? view.device : cuda(latest);
  if (asked.is_cuda() && view.numel != 0) ask_gpu_if_reachable(asked, op, view);
}

Ref<Storage> borrow_storage(std::string_view op, const View& view,
                            std::shared_ptr<const std::function<void()>> deleter) {
  struct Loan {
    Backend& backend;
    std::shared_ptr<const std::function<void()>> deleter;
  };
  const auto end = [](void* context) noexcept {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(context));
    loan->backend.wait();
    if (loan->deleter && *loan->deleter) (*loan->deleter)();
  };
  check_reachable(op, view);
  std::unique_ptr<Loan> loan(new Loan{backend_of(view.device), std::move(deleter)});
  Ref<Storage> storage = Storage::borrow(view.data, {end, loan.get()});
  std::ignore = loan.release();
  return storage;
}

MatrixLayout MatrixLayout::of(const View& view) {
  const std::int64_t* size = view.shape.end() - 2;
  const std::int64_t* stride = view.strides.end() - 2;
  for (const int major : {0, 1}) {
    const int minor = 1 - major;
    const std::int64_t leading = size[major] == 1 ? size[minor] : stride[major];
    if ((size[minor] == 1 || stride[minor] == 1) && leading >= size[minor])
      return {major == 1, leading};
  }
  return {false, 0};
}

DType fold_type(Fold fold, DType dtype) {
  return (fold == Fold::max || fold == Fold::min) && dtype <= uint8 ? dtype : sum_type(dtype);
}

void throw_fault(std::string_view op, unsigned fault) {
  static constexpr std::array<std::pair<unsigned, std::string_view>, 5> causes{{
      {prelude::zero_divisor, "integer division by zero"},
      {prelude::bad_index, "an index is out of range"},
      {prelude::bad_offsets,
       "the offsets must start at 0, never fall, and end at the number of rows"},
      {prelude::bad_label, "a label is out of range for the number of classes"},
      {prelude::out_of_range,
       "a result is out of range for the tensor's integer dtype; cast the tensor to a wider one"},
  }};
  std::string message;
  for (const auto& [bit, cause] : causes) {
    if ((fault & bit) != 0) message.append(message.empty() ? "" : "; also, ").append(cause);
  }
  fail(op, message);
}

}  // namespace detail

void set_allow_tf32(bool allowed) {
  // A product that was put off keeps the setting of its call.
  for (int index = 0; index < std::ssize(detail::gpus) && allowed != detail::allows_tf32; ++index) {
    if (detail::gpus[index] != nullptr) detail::fusion::finish_all(cuda(index), "set_allow_tf32");
  }
  detail::allows_tf32 = allowed;
}

bool cuda_available() { return detail::cuda_problem().empty(); }

Device best_device() { return cuda_available() ? detail::usable_gpus().front() : cpu; }

void synchronize(Device device) { detail::caught_up(device, "synchronize").synchronize(); }

MemoryStats memory_stats(Device device) {
  return detail::caught_up(device, "memory_stats").allocator().stats();
}

void reset_peak_memory_stats(Device device) {
  detail::caught_up(device, "reset_peak_memory_stats").allocator().reset_peak();
}

void empty_cache(Device device) {
  detail::caught_up(device, "empty_cache").allocator().empty_cache();
}

}  // namespace spool
