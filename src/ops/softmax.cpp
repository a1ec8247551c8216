#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

struct Softmax {
  static constexpr Info info{"softmax", Precision::wide};

  /// From the distances of x from its peaks.
  static Expr result(Expr offset, std::int64_t dim) {
    return exp(offset) * (1 / sum(exp(offset), dim, true));
  }
  static Expr slope(Expr grad, Expr result, std::int64_t dim, std::int64_t /*count*/) {
    // The difference of halves cannot overflow.
    return result * (grad * 0.5 - sum(grad * result, dim, true) * 0.5) * 2;
  }
};

struct LogSoftmax {
  static constexpr Info info{"log_softmax", Precision::wide};

  static Expr result(Expr offset, std::int64_t dim) {
    return offset - log(sum(exp(offset), dim, true));
  }
  static Expr slope(Expr grad, Expr result, std::int64_t dim, std::int64_t count) {
    // The sum of the gradient could overflow, where its mean cannot.
    return grad - exp(result) * count * mean(grad, dim, true);
  }
};

template <class Formula>
struct Along {
  static constexpr Info info = Formula::info;
  std::int64_t dim;
  std::int64_t count;

  Expr wide_result(Expr x) const {
    return Formula::result(widened(x) - amax(widened(x).detach(), dim, true), dim);
  }
  Tensor result(const Tensor& x) const {
    if (x.numel() == 0) return x.clone();
    return fuse([&](Expr value) { return wide_result(value).to(x.dtype()); })(x);
  }
};

template <class Formula>
struct KeepingResult : Along<Formula> {
  static constexpr bool saves_result = true;

  Tensor forward(const Tensor& x) const { return this->result(x); }
  void backward(const Tensor& g, Input x, const Tensor& y) const {
    x.send(fuse([&](Expr grad, Expr result) {
      return Formula::slope(grad, result, this->dim, this->count);
    })(g, y));
  }
};

/// A narrow float would keep too few digits of the result, or none, so backward computes it again.
template <class Formula>
struct KeepingInput : Along<Formula> {
  Tensor forward(Saver saver, const Tensor& x) const {
    saver.save(x);
    return this->result(x);
  }
  void backward(const Tensor& g, Input x) const {
    x.send(fuse([&](Expr grad, Expr value) {
      return Formula::slope(widened(grad), this->wide_result(value), this->dim, this->count)
          .to(g.dtype());
    })(g, x.value()));
  }
};

template <class Formula>
Tensor along(const Tensor& scores, std::int64_t dim) {
  const auto body = [&](const Tensor& x) {
    constexpr std::string_view op = Formula::info.name;
    check_dtype(op, impl(x, op).dtype, dtypes::floating);
    wrap_dim(op, dim, x.dim());
    const Along<Formula> settings{dim, x.dim() == 0 ? 1 : x.size(dim)};
    if (!is_narrow(x.dtype()) || x.numel() == 0) return apply(KeepingResult<Formula>{settings}, x);
    // It keeps a copy, as x may be written later in any other dtype too.
    return apply(KeepingInput<Formula>{settings}, wants_grad(x) ? x.clone() : x);
  };
  return composite(Formula::info, body, scores);
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) { return along<Softmax>(x, dim); }
Tensor log_softmax(const Tensor& x, std::int64_t dim) { return along<LogSoftmax>(x, dim); }

void detail::add_softmax(Registry& registry) {
  using namespace row;
  registry.add({"softmax", "out = exp(x) / sum(exp(x))"}, softmax, input(), dim(-1));
  registry.add({"log_softmax", "out = x - logsumexp(x)"}, log_softmax, input(), dim(-1));
}

}  // namespace spool
