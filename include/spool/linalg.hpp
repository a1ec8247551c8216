#pragma once

#include <spool/tensor.hpp>

// Linear algebra on float32 and float64. A matrix is the last two dimensions of a tensor, and any
// before them are a batch, which broadcasts. An Error names the first matrix of the batch that an
// op cannot take; on a GPU that check waits for the device.

namespace spool::linalg {

/// Options of `cholesky` and `cholesky_solve`.
struct CholeskyOptions {
  bool upper = false;  ///< The factor is the upper triangle U of a = U' U.
};

/// The lower triangle L of a = L L'. It reads that triangle of a positive-definite `a`.
SPOOL_API Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});
/// The x of a x = b, given the Cholesky factor of a. `b` is as for `solve`.
SPOOL_API Tensor cholesky_solve(const Tensor& b, const Tensor& factor,
                                const CholeskyOptions& options = {});

/// Options of `solve`.
struct SolveOptions {
  bool left = true;  ///< If false, the system is x a = b.
};

/// The x of a x = b. `b` is matrices, or one vector, or vectors with the batch of `a`.
SPOOL_API Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

/// Options of `solve_triangular`.
struct SolveTriangularOptions {
  bool upper = false;          ///< Which triangle is read.
  bool left = true;            ///< If false, the system is x a = b.
  bool unitriangular = false;  ///< The diagonal counts as ones, and is not read.
};

/// The x of a x = b, for a triangular `a`. `b` is matrices, or one vector.
SPOOL_API Tensor solve_triangular(const Tensor& a, const Tensor& b,
                                  const SolveTriangularOptions& options);

/// The inverse.
SPOOL_API Tensor inv(const Tensor& a);
/// The determinant.
SPOOL_API Tensor det(const Tensor& a);

/// What `slogdet` gives.
struct SlogdetResult {
  Tensor sign;       ///< 1, -1, or 0 for a singular matrix.
  Tensor logabsdet;  ///< The logarithm of the determinant's size.
};

/// The determinant in a form that neither overflows nor underflows.
SPOOL_API SlogdetResult slogdet(const Tensor& a);

/// Options of `lstsq`.
struct LstsqOptions {
  /// Singular values up to this share of the greatest count as zero. Default: the dtype's epsilon
  /// times the longer side.
  std::optional<double> rcond = {};
};

/// What `lstsq` gives.
struct LstsqResult {
  Tensor solution;         ///< Of all that fit best, the shortest.
  Tensor residuals;        ///< Each column's sum of squares; empty unless `a` is taller than wide.
  Tensor rank;             ///< int64.
  Tensor singular_values;  ///< Falling.
};

/// The x that minimises the length of a x - b, for `a` of any shape and rank. `b` is as for
/// `solve`.
SPOOL_API LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

/// Options of `qr`.
struct QrOptions {
  /// "reduced"; "complete" for a square Q; or "r" for an empty one.
  std::string_view mode = "reduced";
};

/// What `qr` gives.
struct QrResult {
  Tensor Q;  ///< Its columns are orthonormal.
  Tensor R;  ///< An upper triangle.
};

/// a = Q R.
SPOOL_API QrResult qr(const Tensor& a, const QrOptions& options = {});

/// Options of `eigh`.
struct EighOptions {
  std::string_view UPLO = "L";  ///< "L" reads the lower triangle, and "U" the upper.
};

/// What `eigh` gives.
struct EighResult {
  Tensor eigenvalues;   ///< Rising.
  Tensor eigenvectors;  ///< As columns, each with either sign.
};

/// The eigenvalues and eigenvectors of a symmetric matrix.
SPOOL_API EighResult eigh(const Tensor& a, const EighOptions& options = {});

/// Options of `svd`.
struct SvdOptions {
  bool full_matrices = true;  ///< U and Vh are square. If false, each has a vector for each of S.
};

/// What `svd` gives.
struct SvdResult {
  Tensor U;   ///< The left singular vectors, as columns.
  Tensor S;   ///< The singular values, falling.
  Tensor Vh;  ///< The right ones, as rows.
};

/// a = U diag(S) Vh.
SPOOL_API SvdResult svd(const Tensor& a, const SvdOptions& options = {});

/// @name With the first option in place of the struct, as in libtorch
/// @{
Tensor cholesky(const Tensor& a, std::same_as<bool> auto upper) {
  return cholesky(a, {.upper = upper});
}
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, std::same_as<bool> auto upper) {
  return cholesky_solve(b, factor, {.upper = upper});
}
Tensor solve_triangular(const Tensor& a, const Tensor& b, std::same_as<bool> auto upper) {
  return solve_triangular(a, b, {.upper = upper});
}
QrResult qr(const Tensor& a, const std::convertible_to<std::string_view> auto& mode) {
  return qr(a, {.mode = mode});
}
EighResult eigh(const Tensor& a, const std::convertible_to<std::string_view> auto& triangle) {
  return eigh(a, {.UPLO = triangle});
}
SvdResult svd(const Tensor& a, std::same_as<bool> auto full_matrices) {
  return svd(a, {.full_matrices = full_matrices});
}
/// @}

}  // namespace spool::linalg
