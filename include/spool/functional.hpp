#pragma once

#include <spool/indexing.hpp>
#include <spool/losses.hpp>
#include <spool/tensor.hpp>

#include <cstdint>

namespace spool {

/// The matrix product, by NumPy's rules for vectors and batches. The dtypes must match.
SPOOL_API Tensor matmul(const Tensor& a, const Tensor& b);
/// x times the transpose of `weight` (outputs, inputs), plus `bias` if defined, as one tape node.
SPOOL_API Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// exp(x), scaled to sum to 1 along `dim`.
SPOOL_API Tensor softmax(const Tensor& x, std::int64_t dim);
/// The logarithm of `softmax`, without its underflow.
SPOOL_API Tensor log_softmax(const Tensor& x, std::int64_t dim);
/// @name The views of Tensor, as functions.
/// @{
inline Tensor reshape(const Tensor& x, const Shape& shape) { return x.reshape(shape); }
inline Tensor flatten(const Tensor& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return x.flatten(start_dim, end_dim);
}
inline Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
  return x.transpose(dim0, dim1);
}
inline Tensor permute(const Tensor& x, const Shape& dims) { return x.permute(dims); }
inline Tensor expand(const Tensor& x, const Shape& shape) { return x.expand(shape); }
inline Tensor squeeze(const Tensor& x, const Dims& dims = {}) { return x.squeeze(dims); }
inline Tensor unsqueeze(const Tensor& x, std::int64_t dim) { return x.unsqueeze(dim); }
inline Tensor select(const Tensor& x, std::int64_t dim, std::int64_t index) {
  return x.select(dim, index);
}
inline Tensor slice(const Tensor& x, std::int64_t dim, std::int64_t start = 0,
                    std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
                    std::int64_t step = 1) {
  return x.slice(dim, start, stop, step);
}
inline Tensor diagonal(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = 0,
                       std::int64_t dim2 = 1) {
  return x.diagonal(offset, dim1, dim2);
}
/// @}

}  // namespace spool
