#pragma once

#include "support/testing.hpp"

#include <optional>

namespace testing {

/// One element's operands, in the widest type of their kind. A long double holds every int64.
using Real = long double;
using Wide = std::complex<Real>;

/// What an elementwise op must give, written with no help from the library.
struct OpRow {
  std::string name;
  /// For real operands, and for integers unless `integer` is set.
  std::function<Real(Real x, Real y, Real z)> real;
  /// For integers, where arithmetic wraps; `bits` is their width.
  std::function<std::int64_t(std::int64_t x, std::int64_t y, int bits)> integer = {};
  std::function<Wide(Wide x, Wide y, Wide z)> complex = {};
  /// The error allowed in a real result, in units in the last place. With 0 it is rounded
  /// correctly, and the sign of a zero counts.
  double ulps = 0;
  /// Where the first operand is drawn from for finite differences; the others are in [0.6, 2.4].
  double low = -2;
  double high = 2;
  bool divides = false;  ///< An integer y must not be zero.
  /// The result's dtype, where it is not the operands'. Integers becoming float32 is not listed
  /// here.
  enum { same, boolean, real_part, complex_pair } result = same;
  bool floats_integers = false;
  /// For a formula that cancels: errors are measured against a size of at least this. Where twice
  /// that overflows, any result will do.
  std::function<Real(Real x, Real y, Real z)> floor = {};
};

const std::vector<OpRow>& op_table();

/// Special and random values of `dtype`; each operand has its own order, so that all pairs meet.
Tensors samples(const OpRow& row, DType dtype, Device where);

/// Empty if `actual` is what the row gives for `inputs`, which broadcast and are of one dtype.
std::string oracle_mismatch(const OpRow& row, const Tensors& inputs, const Tensor& actual);

/// The largest error in a floating-point `actual`, in units in the last place.
double worst_error(const OpRow& row, const Tensors& inputs, const Tensor& actual);

}  // namespace testing
