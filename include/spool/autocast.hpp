#pragma once

#include <spool/detail/export.hpp>

namespace spool {

/// Mixed precision on this thread, until the guard's scope ends. `matmul`, `linear`, `conv2d` and
/// attention cast float32 operands to bfloat16, and float16 ones unless all are float16. Weights
/// and their gradients keep their dtype, and a weight is cast once until it changes. Softmax, layer
/// and RMS norms, and losses give float32. Backward follows what forward did.
class SPOOL_API Autocast {
 public:
  /// `Autocast(false)` suspends an enclosing guard.
  explicit Autocast(bool enabled = true);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  bool was_enabled_;
};

}  // namespace spool
