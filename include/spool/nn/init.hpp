#pragma once

#include <spool/tensor.hpp>

// Initialisers write a tensor in place, off the tape, and return it. A weight is (outputs, inputs,
// ...), and its fans are each of the first two sizes times the rest.

namespace spool::nn::init {

/// All `value`.
SPOOL_API Tensor constant_(const Tensor& tensor, Scalar value);
/// All zeros.
inline Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
/// All ones.
inline Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }
/// Uniform from a to b; for complex numbers, both parts are.
SPOOL_API Tensor uniform_(const Tensor& tensor, double a = 0, double b = 1);
/// Normal.
SPOOL_API Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
/// Normal, given that it is from a to b.
SPOOL_API Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2,
                               double b = 2);
/// Uniform, with a standard deviation of gain * sqrt(2 / (fan in + fan out)).
SPOOL_API Tensor xavier_uniform_(const Tensor& weight, double gain = 1);
/// Normal, with that standard deviation.
SPOOL_API Tensor xavier_normal_(const Tensor& weight, double gain = 1);
/// Uniform, with the variance 2 / ((1 + a^2) fan in) that suits a `leaky_relu` of slope a.
SPOOL_API Tensor kaiming_uniform_(const Tensor& weight, double a = 0);
/// Normal, with that variance.
SPOOL_API Tensor kaiming_normal_(const Tensor& weight, double a = 0);
/// Random orthonormal rows or columns, whichever are fewer, times `gain`.
SPOOL_YIELDING_API Tensor orthogonal_(const Tensor& weight, double gain = 1);

}  // namespace spool::nn::init
