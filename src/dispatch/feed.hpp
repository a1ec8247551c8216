#pragma once

#include "backend/launch.hpp"
#include "tape/tensor_impl.hpp"

namespace spool::detail {

/// A vector on `device` that the host fills through `produce`: now, or before each replay if an
/// observer replays this thread's launches. So `produce` must own what it uses.
inline Tensor feed(Device device, DType dtype, std::int64_t count,
                   const std::function<void(void*)>& produce) {
  if (Observer* replaying = Observer::replaying()) {
    if (Tensor fed = replaying->feed(device, dtype, count, produce); fed.defined()) return fed;
  }
  Tensor values = allocate({count}, dtype, cpu);
  produce(impl(values).data);
  if (device.is_cpu()) return values;
  Tensor uploaded = allocate({count}, dtype, device);
  launch(task::Upload{impl(values).data, impl(uploaded)});
  return uploaded;
}

}  // namespace spool::detail
