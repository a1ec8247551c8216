#pragma once

#include <spool/elementwise.hpp>
#include <spool/operators.hpp>

#include <cmath>

// The ops that fold. Their functors fold along whatever axes the launch names.

namespace spool::detail {

extern const OpDef& sum_op;
/// Its second operand is the number of terms.
extern const OpDef& mean_op;
extern const OpDef& amax_op;
extern const OpDef& amin_op;
extern const OpDef& logsumexp_op;

/// `fold(op, terms)` folds as the logsumexp did. The weights are normalised anew, as exp(x - out)
/// would carry the rounding of a large result.
Expr logsumexp_gradient(Expr g, Expr x, const auto& fold) {
  const Expr peak = fold(amax_op, x).detach();
  // Elements that are as infinite as their peak share the gradient.
  const Expr terms = exp(where(x == where(isinf(peak), peak, NAN), 0, x - peak));
  return terms * (g / fold(sum_op, terms));
}

}  // namespace spool::detail
