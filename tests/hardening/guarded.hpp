#pragma once

#include "backend/backend.hpp"

#include <ostream>
#include <string>

// Runs oneDNN and OpenBLAS on buffers of the exact size between pages that fault. The bytes that
// are left over are guards, and what a library is to write starts as NaN. The elements are small
// integers, so that a right result is exact.

namespace testing {

struct Geometry {
  /// A random one. A few are large.
  static Geometry of_seed(std::uint64_t seed);

  spool::Shape images;  ///< With the channels last.
  std::int64_t outputs;
  spool::detail::Convolution convolution;
  int threads;
  bool flush_with_end;  ///< Whether buffers end at a page that faults, or start at one.
};

std::ostream& operator<<(std::ostream& out, const Geometry& geometry);

/// Empty if this part is right, and nothing else was written.
std::string convolution_problem(const Geometry& geometry, spool::detail::Convolution::Part part);
/// The same for a matrix product of random sizes, strides and dtype.
std::string product_problem(std::uint64_t seed);

}  // namespace testing
