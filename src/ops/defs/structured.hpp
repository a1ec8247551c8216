#pragma once

#include "ops/defs/common.hpp"

// The entries of ops that are not elementwise. Each one's forward and backward stand together in
// the file of its family.

namespace spool::detail::op {

inline constexpr std::array one_input{Input{"x", "the operand"}};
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

struct Argmax {
  static constexpr OpInfo info =
      without_gradient("argmax", "out = the position of the first greatest x", ordered_types);
  static constexpr auto inputs = one_input;
  static constexpr auto attributes = reduction_attributes;
  static Tensor call(const Call& c) { return argmax(c[0], c.dim(), c.flag("keepdim")); }
};

struct Softmax : AlongOp<softmax> {
  static constexpr OpInfo info{"softmax", "out = exp(x) / sum(exp(x))"};
};

struct LogSoftmax : AlongOp<log_softmax> {
  static constexpr OpInfo info{"log_softmax", "out = x - logsumexp(x)"};
};

struct CrossEntropy {
  static constexpr OpInfo info{"cross_entropy", "out = mean(-log_softmax(logits)[target])"};
  static constexpr std::array inputs{Input{"logits", "(batch, classes)"},
                                     Input{"target", "(batch) integer labels"}};
  static Tensor call(const Call& c) { return cross_entropy(c[0], c[1]); }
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

struct IndexSelect {
  static constexpr OpInfo info{"index_select", "out[i] = x[index[i]]", dtypes::all};
  static constexpr std::array inputs{Input{"x", "the source"},
                                     Input{"index", "a vector of integers"}};
  static constexpr std::array attributes{first_dim};
  static Tensor call(const Call& c) { return index_select(c[0], c.integer("dim"), c[1]); }
};

inline constexpr auto structured_ops =
    hana::tuple_t<Sum, Mean, Amax, Amin, Any, All, LogSumExp, Argmax, Softmax, LogSoftmax,
                  CrossEntropy, Matmul, Linear, IndexSelect>;

}  // namespace spool::detail::op
