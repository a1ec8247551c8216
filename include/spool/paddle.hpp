#pragma once

#include <spool/spool.hpp>

// PaddlePaddle's elementwise, compare and logical operators, for ported programs.
//
// `axis` is the dimension of the higher-rank operand at which the other one starts; -1 aligns
// their last dimensions, as NumPy does.

namespace spool::paddle {

/// x + y.
SPOOL_API Tensor elementwise_add(const Tensor& x, const Tensor& y, int axis = -1);
/// x - y.
SPOOL_API Tensor elementwise_sub(const Tensor& x, const Tensor& y, int axis = -1);
/// x * y.
SPOOL_API Tensor elementwise_mul(const Tensor& x, const Tensor& y, int axis = -1);
/// x / y; integers divide as float32.
SPOOL_API Tensor elementwise_div(const Tensor& x, const Tensor& y, int axis = -1);
/// The greater of x and y. A tie sends the whole gradient to y.
SPOOL_API Tensor elementwise_max(const Tensor& x, const Tensor& y, int axis = -1);
/// The lesser of x and y. A tie sends the whole gradient to y.
SPOOL_API Tensor elementwise_min(const Tensor& x, const Tensor& y, int axis = -1);
/// y where x is zero, 1 where x > 0, else 0. Both are int32, int64, float32 or float64.
SPOOL_API Tensor elementwise_heaviside(const Tensor& x, const Tensor& y, int axis = -1);
/// floor(x / (scale_y * y)) for int32 and int64; exact when `scale_y` is 1. It has no gradient.
SPOOL_API Tensor elementwise_floordiv(const Tensor& x, const Tensor& y, int axis = -1,
                                      float scale_y = 1.0F);

/// x < y.
SPOOL_API Tensor less_than(const Tensor& x, const Tensor& y, int axis = -1);
/// x <= y.
SPOOL_API Tensor less_equal(const Tensor& x, const Tensor& y, int axis = -1);
/// x > y.
SPOOL_API Tensor greater_than(const Tensor& x, const Tensor& y, int axis = -1);
/// x >= y.
SPOOL_API Tensor greater_equal(const Tensor& x, const Tensor& y, int axis = -1);
/// x == y, where reals less than 1e-8 apart count as equal.
SPOOL_API Tensor equal(const Tensor& x, const Tensor& y, int axis = -1);
/// The opposite of `equal`.
SPOOL_API Tensor not_equal(const Tensor& x, const Tensor& y, int axis = -1);

using spool::logical_and;
using spool::logical_not;
using spool::logical_or;
using spool::logical_xor;

}  // namespace spool::paddle
