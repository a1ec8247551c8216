#pragma once

#include "backend/cuda/stream.hpp"

#include <cudnn.h>

#include <map>
#include <vector>

namespace spool::detail::gpu {

/// cuDNN on one device's stream.
class Cudnn {
 public:
  explicit Cudnn(const Stream& stream);
  void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                const View& weight, const View& output);

 private:
  struct Choice {
    int algorithm;
    cudnnMathType_t math;
    std::size_t workspace_bytes;
  };

  const Stream& stream_;
  cudnnHandle_t handle_ = nullptr;
  std::map<std::vector<std::int64_t>, Choice> choices_;
};

}  // namespace spool::detail::gpu
