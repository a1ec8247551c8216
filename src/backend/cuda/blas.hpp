#pragma once

#include "backend/cuda/stream.hpp"

#include <cublas_v2.h>

namespace spool::detail::gpu {

/// cuBLAS on one device's stream.
class Blas {
 public:
  explicit Blas(const Stream& stream);
  void matmul(const View& a, const View& b, const View& out, bool accumulate) const;

 private:
  cublasHandle_t handle_ = nullptr;
};

}  // namespace spool::detail::gpu
