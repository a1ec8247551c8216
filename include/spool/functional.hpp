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
/// Sums products as an equation such as "...ik,...jk->...ij" says. It multiplies two operands at a
/// time, first those that leave the least to hold.
SPOOL_YIELDING_API Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);
/// The sum of the products of two vectors' elements.
SPOOL_YIELDING_API Tensor dot(const Tensor& a, const Tensor& b);
/// The matrix of a[i] * b[j].
SPOOL_YIELDING_API Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product along `dim`, by default the first of size 3. The other dimensions broadcast.
SPOOL_YIELDING_API Tensor cross(const Tensor& a, const Tensor& b,
                                std::optional<std::int64_t> dim = {});
/// The sum of a matrix's diagonal.
SPOOL_YIELDING_API Tensor trace(const Tensor& x);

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
SPOOL_YIELDING_API Tensor unflatten(const Tensor& x, std::int64_t dim, const Shape& sizes) {
  return x.unflatten(dim, sizes);
}
SPOOL_YIELDING_API Tensor narrow(const Tensor& x, std::int64_t dim, std::int64_t start,
                                 std::int64_t length) {
  return x.narrow(dim, start, length);
}
SPOOL_YIELDING_API std::vector<Tensor> unbind(const Tensor& x, std::int64_t dim = 0) {
  return x.unbind(dim);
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
