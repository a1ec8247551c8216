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
  /// False unless the window has two axes, and a repeatable algorithm takes these operands in the
  /// memory that there is.
  bool convolve(const task::Convolve& task);

 private:
  struct Algorithm {
    int number;
    cudnnMathType_t math;
    std::size_t workspace_bytes;
  };

  const Stream& stream_;
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_;
  /// For each kind of convolution, best first.
  std::map<std::vector<std::int64_t>, std::vector<Algorithm>> algorithms_;
};

}  // namespace spool::detail::gpu
