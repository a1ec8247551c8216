#pragma once

#include "ops/defs/common.hpp"

// The entries of ops that are not elementwise. Each one's forward and backward stand together in
// the file of its family.

namespace spool::detail::op {

inline constexpr std::array reduction_attributes{
    Attribute{"dim", NAN, "the dimension to fold; NaN folds all"},
    Attribute{"keepdim", 0, "1 keeps it, with size 1"}};
inline constexpr Attribute last_dim{"dim", -1, "the dimension to work along"};
inline constexpr Attribute first_dim{"dim", 0, last_dim.doc};

constexpr OpInfo without_gradient(std::string_view name, std::string_view equation,
                                  DTypeSet dtypes) {
  return {.name = name, .equation = equation, .dtypes = dtypes, .no_gradient = true};
}

template <Tensor (*function)(const Tensor&, const Dims&, bool)>
struct ReductionOp {
  static constexpr auto inputs = one_input;
  static constexpr auto attributes = reduction_attributes;
  static Tensor call(const Call& c) { return function(c[0], c.dims(), c.flag("keepdim")); }
};

template <Tensor (*function)(const Tensor&, std::int64_t)>
struct AlongOp {
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{last_dim};
  static Tensor call(const Call& c) { return function(c[0], c.integer("dim")); }
};

struct Sum : ReductionOp<sum> {
  static constexpr OpInfo info{"sum", "out = the sum of x", dtypes::all};
};

struct Mean : ReductionOp<mean> {
  static constexpr OpInfo info{"mean", "out = sum(x) / n", inexact_types};
};

struct Amax : ReductionOp<amax> {
  static constexpr OpInfo info{"amax", "out = the greatest of x", ordered_types};
};

struct Amin : ReductionOp<amin> {
  static constexpr OpInfo info{"amin", "out = the least of x", ordered_types};
};

struct Any : ReductionOp<any> {
  static constexpr OpInfo info = without_gradient("any", "out = some x != 0", dtypes::all);
};

struct All : ReductionOp<all> {
  static constexpr OpInfo info = without_gradient("all", "out = every x != 0", dtypes::all);
};

struct LogSumExp : ReductionOp<logsumexp> {
  static constexpr OpInfo info{"logsumexp", "out = ln(sum(exp(x)))", ordered_types};
};

struct Prod : ReductionOp<prod> {
  static constexpr OpInfo info{"prod", "out = the product of x", ordered_types};
};

template <Tensor (*function)(const Tensor&, const Dims&, const VarOptions&)>
struct DeviationOp {
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{reduction_attributes[0], reduction_attributes[1],
                                         Attribute{"correction", 1, "taken from n"}};
  static Tensor call(const Call& c) {
    return function(c[0], c.dims(), {c.real("correction"), c.flag("keepdim")});
  }
};

struct Var : DeviationOp<var> {
  static constexpr OpInfo info{"var", "out = sum((x - mean(x)) ^ 2) / (n - correction)"};
};

struct Std : DeviationOp<spool::std> {
  static constexpr OpInfo info{"std", "out = sqrt(var(x))"};
};

struct Norm {
  static constexpr OpInfo info{"norm", "out = sum(abs(x) ^ p) ^ (1 / p)", inexact_types};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"p", 2, "the order"}, reduction_attributes[0],
                                         reduction_attributes[1]};
  static Tensor call(const Call& c) { return norm(c[0], c.real("p"), c.dims(), c.flag("keepdim")); }
};

template <Tensor (*function)(const Tensor&, std::optional<std::int64_t>, bool)>
struct PositionOp {
  static constexpr auto inputs = one_input;
  static constexpr auto attributes = reduction_attributes;
  static Tensor call(const Call& c) { return function(c[0], c.dim(), c.flag("keepdim")); }
};

struct Argmax : PositionOp<argmax> {
  static constexpr OpInfo info =
      without_gradient("argmax", "out = the position of the first greatest x", ordered_types);
};

struct Argmin : PositionOp<argmin> {
  static constexpr OpInfo info =
      without_gradient("argmin", "out = the position of the first least x", ordered_types);
};

// Where a function gives values and indices, its entry gives the values.

template <ValuesAndIndices (*function)(const Tensor&, std::int64_t, bool)>
struct ExtremeOp {
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{last_dim, reduction_attributes[1]};
  static Tensor call(const Call& c) {
    return function(c[0], c.integer("dim"), c.flag("keepdim")).values;
  }
};

struct Max : ExtremeOp<max> {
  static constexpr OpInfo info{"max", "out = x[argmax(x)]", ordered_types};
};

struct Min : ExtremeOp<min> {
  static constexpr OpInfo info{"min", "out = x[argmin(x)]", ordered_types};
};

struct Sort {
  static constexpr OpInfo info{"sort", "out = x[argsort(x)]", ordered_types};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{last_dim,
                                         Attribute{"descending", 0, "1 puts the greatest first"}};
  static Tensor call(const Call& c) {
    return sort(c[0], c.integer("dim"), c.flag("descending")).values;
  }
};

struct Argsort : Sort {
  static constexpr OpInfo info =
      without_gradient("argsort", "out = the positions of x in stable order", ordered_types);
  static Tensor call(const Call& c) {
    return argsort(c[0], c.integer("dim"), c.flag("descending"));
  }
};

struct TopK {
  static constexpr OpInfo info{"topk", "out = the k greatest of x, in order", ordered_types};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"k", 1, "how many"}, last_dim,
                                         Attribute{"largest", 1, "0 takes the least"}};
  static Tensor call(const Call& c) {
    return topk(c[0], c.integer("k"), c.integer("dim"), c.flag("largest")).values;
  }
};

struct CumSum : AlongOp<cumsum> {
  static constexpr OpInfo info{"cumsum", "out[i] = x[0] + ... + x[i]", dtypes::all};
};

template <Tensor (*function)(const Tensor&, const Tensor&)>
struct SegmentOp {
  static constexpr std::array inputs{Input{"values", "(rows, ...)"},
                                     Input{"offsets", "(segments + 1) integers from 0 to rows"}};
  static Tensor call(const Call& c) { return function(c[0], c[1]); }
};

struct SegmentSum : SegmentOp<segment_sum> {
  static constexpr OpInfo info{"segment_sum", "out[i] = sum(values[offsets[i] : offsets[i + 1]])",
                               ordered_types};
};

struct SegmentMean : SegmentOp<segment_mean> {
  static constexpr OpInfo info{"segment_mean",
                               "out[i] = mean(values[offsets[i] : offsets[i + 1]])"};
};

struct SegmentMax : SegmentOp<segment_max> {
  static constexpr OpInfo info{"segment_max", "out[i] = amax(values[offsets[i] : offsets[i + 1]])",
                               real_types};
};

struct Softmax : AlongOp<softmax> {
  static constexpr OpInfo info{"softmax", "out = exp(x) / sum(exp(x))"};
};

struct LogSoftmax : AlongOp<log_softmax> {
  static constexpr OpInfo info{"log_softmax", "out = x - logsumexp(x)"};
};

struct Matmul {
  static constexpr OpInfo info{"matmul", "out = x y", numeric_types};
  static constexpr auto inputs = x_and_y("(..., m, k)", "(..., k, n)");
  static Tensor call(const Call& c) { return matmul(c[0], c[1]); }
};

struct Linear {
  static constexpr OpInfo info{"linear", "out = x transpose(weight) + bias", numeric_types};
  static constexpr std::array inputs{Input{"x", "(..., inputs)"},
                                     Input{"weight", "(outputs, inputs)"},
                                     Input{"bias", "(outputs), or undefined"}};
  static Tensor call(const Call& c) { return linear(c[0], c[1], c[2]); }
};

inline constexpr auto structured_ops =
    hana::tuple_t<Sum, Mean, Amax, Amin, Any, All, LogSumExp, Prod, Var, Std, Norm, Argmax, Argmin,
                  Max, Min, Sort, Argsort, TopK, CumSum, SegmentSum, SegmentMean, SegmentMax,
                  Softmax, LogSoftmax, Matmul, Linear>;

}  // namespace spool::detail::op
