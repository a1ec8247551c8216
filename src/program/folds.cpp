#include "program/folds.hpp"

#include "core/check.hpp"
#include "core/dtype.hpp"
#include "program/program.hpp"
#include "program/trace.hpp"

namespace spool {
namespace detail {
namespace {

/// In float64, int64 or complex128.
Expr total_of(Reduce reduce, Expr terms) {
  const DType dtype = terms.dtype();
  return Trace::current().fold(reduce,
                               terms.to(is_complex(dtype) ? complex128 : total_type(dtype)));
}

Expr along_row(const OpDef& op, Expr terms) { return Trace::current().fold_call(op, terms); }

struct Sum {
  static constexpr OpInfo info{.name = "sum", .dtypes = dtypes::all};
  static Expr forward(Expr x) { return total_of(Reduce::sum, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {g}; }
};

struct Mean {
  static constexpr OpInfo info{.name = "mean", .dtypes = inexact_types};
  static Expr forward(Expr x, Expr count) {
    if (is_complex(x.dtype()))
      return prim(Prim::make_complex, forward(real(x), count), forward(imag(x), count));
    const Expr total = total_of(Reduce::sum, x);
    if (x.dtype() != float64) return total / count;
    // The sum may overflow where the mean does not.
    constexpr double scale = 0x1p-64;
    return where(isfinite(total), total / count, total_of(Reduce::sum, x * scale) / count / scale);
  }
  static Grads<2> backward(Expr g, Expr /*x*/, Expr count, Expr /*out*/) { return {g / count, {}}; }
};

template <Reduce reduce>
struct Extreme {
  static constexpr OpInfo info{.name = reduce == Reduce::max ? "amax" : "amin",
                               .dtypes = ordered_types};
  static Expr forward(Expr x) { return total_of(reduce, x); }
  // Where the extreme is NaN nothing ties, and as in PyTorch the whole row's gradient is NaN.
  static Grads<1> backward(Expr g, Expr x, Expr out) {
    const Expr ties = x == out;
    const Expr tied = along_row(sum_op, ties.to(x.dtype()));
    return {where(ties, g / tied, where(tied == 0, NAN, 0))};
  }
};

struct LogSumExp {
  static constexpr OpInfo info{.name = "logsumexp", .dtypes = ordered_types};
  static Expr forward(Expr x) {
    const Expr peak = along_row(amax_op, x);
    return where(isinf(peak), peak, peak + log(along_row(sum_op, exp(x - peak))));
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    return {logsumexp_gradient(g, x, along_row)};
  }
};

}  // namespace

constinit const OpDef& sum_op = definition<Sum>;
constinit const OpDef& mean_op = definition<Mean>;
constinit const OpDef& amax_op = definition<Extreme<Reduce::max>>;
constinit const OpDef& amin_op = definition<Extreme<Reduce::min>>;
constinit const OpDef& logsumexp_op = definition<LogSumExp>;

}  // namespace detail

using namespace detail;

Expr Expr::sum(const Dims& dims, bool keepdim) const {
  return Trace::current().note_fold(sum_op, *this, dims, keepdim);
}

Expr Expr::mean(const Dims& dims, bool keepdim) const {
  if (!is_differentiable(dtype()))
    fail("mean", "dtype ", dtype(), " is not supported; cast to a floating-point dtype");
  return Trace::current().note_fold(mean_op, *this, dims, keepdim);
}

Expr Expr::amax(const Dims& dims, bool keepdim) const {
  return Trace::current().note_fold(amax_op, *this, dims, keepdim);
}

Expr Expr::amin(const Dims& dims, bool keepdim) const {
  return Trace::current().note_fold(amin_op, *this, dims, keepdim);
}

Expr Expr::logsumexp(const Dims& dims, bool keepdim) const {
  return Trace::current().note_fold(
      logsumexp_op, is_differentiable(dtype()) ? *this : to(default_type()), dims, keepdim);
}

}  // namespace spool
