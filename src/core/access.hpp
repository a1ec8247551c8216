#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// The library's way into a Tensor handle.
struct Access {
  static TensorImpl* get(const Tensor& tensor) { return tensor.impl_; }
  /// Takes over one count of `impl`.
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
};

/// Whether two handles share one tensor.
inline bool same_tensor(const Tensor& a, const Tensor& b) {
  return Access::get(a) == Access::get(b);
}

}  // namespace spool::detail
