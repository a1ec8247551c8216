// The common transcendental functions, written once for the tiles and for machine code. It is
// included inside a namespace in which `hn` is Highway, or jit/formulas.cpp's stand-in for that.
// Inlined, these run faster than calls of SLEEF, and SLEEF's log1p, sinh and cosh overflow early.

// Each primitive that has a formula in both float32 and float64.
// clang-format off
#define SPOOL_FORMULAS(X)                                                                          \
  X(exp, Exp) X(expm1, Expm1) X(sinh, Hyperbolic<true>) X(cosh, Hyperbolic<false>) X(tanh, Tanh)   \
  X(log, Log<Base::e>) X(log2, Log<Base::two>) X(log10, Log<Base::ten>) X(log1p, Log1p)
// clang-format on

struct Unary {
  static constexpr int arity = 1;
};

/// `value` in each lane of a vector like the first argument.
template <class V>
HWY_INLINE V all(V /*model*/, long double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

/// Splits x into n ln 2 + r, with |r| at most half of ln 2.
template <class V, class T = hn::TFromV<V>>
struct ExpParts {
  static constexpr bool is_float = std::is_same_v<T, float>;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  using Tag = hn::DFromV<V>;
  using IntegerTag = hn::RebindToUnsigned<Tag>;

  HWY_INLINE explicit ExpParts(V x) {
    // Adding this rounds to an integer, and leaves that in the low bits.
    const V rounder = hn::Set(Tag(), is_float ? 0x1.8p23 : 0x1.8p52);
    const V shifted = hn::MulAdd(x, hn::Set(Tag(), std::numbers::log2e_v<T>), rounder);
    const V n = hn::Sub(shifted, rounder);
    constexpr T ln2_low = static_cast<T>(is_float ? std::numbers::ln2 - std::numbers::ln2_v<float>
                                                  : 0x1.abc9e3b39803fp-56);
    // The high part of r is exact. The low part joins the small terms, so r is not rounded first.
    const V high = hn::NegMulAdd(n, hn::Set(Tag(), std::numbers::ln2_v<T>), x);
    const V low = hn::Mul(n, hn::Set(Tag(), -ln2_low));
    const V r = hn::Add(high, low);
    expm1_r = hn::Add(high, hn::MulAdd(hn::Mul(r, r), series<2>(r), low));
    n_bits = hn::BitCast(IntegerTag(), shifted);
  }

  /// Taylor's series of exp from the term of degree K on, over r^K.
  template <int K>
  static HWY_INLINE V series(V r, double factorial = 2) {
    const V coefficient = hn::Set(Tag(), static_cast<T>(1 / factorial));
    if constexpr (K == (is_float ? 7 : 13)) {
      return coefficient;
    } else {
      return hn::MulAdd(series<K + 1>(r, factorial * (K + 1)), r, coefficient);
    }
  }

  /// 2 to the integer in the low bits of `exponent`.
  static HWY_INLINE V power_of_two(hn::Vec<IntegerTag> exponent) {
    return hn::BitCast(Tag(), hn::Add(hn::ShiftLeft<fraction_bits>(exponent),
                                      hn::BitCast(IntegerTag(), hn::Set(Tag(), 1))));
  }

  /// 2 to the n - 1.
  HWY_INLINE V half_scale() const {
    return power_of_two(hn::Sub(n_bits, hn::Set(IntegerTag(), 1)));
  }

  V expm1_r;
  hn::Vec<IntegerTag> n_bits;
};

/// The lesser of x and `limit`; NaN stays.
template <class V>
HWY_INLINE V at_most(V x, double limit) {
  const V bound = all(x, limit);
  return hn::IfThenElse(hn::Lt(bound, x), bound, x);
}

struct Exp : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    using Parts = ExpParts<V>;
    const Parts parts(hn::CopySignToAbs(at_most(hn::Abs(x), Parts::is_float ? 105 : 746), x));
    // Scaling in two halves reaches both the subnormal numbers and infinity.
    const auto half = hn::ShiftRight<1>(parts.n_bits);
    const V first = Parts::power_of_two(half);
    return hn::Mul(hn::MulAdd(parts.expm1_r, first, first),
                   Parts::power_of_two(hn::Sub(parts.n_bits, half)));
  }
};

/// tanh |x| = t / (t + 2), where t = exp(2 |x|) - 1.
struct Tanh : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    const hn::DFromV<V> tag;
    const V size = at_most(hn::Abs(x), 20);
    const ExpParts<V> parts(hn::Add(size, size));
    const V scale = ExpParts<V>::power_of_two(parts.n_bits);
    const V t = hn::MulAdd(parts.expm1_r, scale, hn::Sub(scale, hn::Set(tag, 1)));
    return hn::CopySignToAbs(hn::Div(t, hn::Add(t, hn::Set(tag, 2))), x);
  }
};

struct Expm1 : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    using Parts = ExpParts<V>;
    // Beyond these bounds the result is -1 or infinite. Half of it has a scale that is finite.
    const Parts parts(hn::Neg(at_most(hn::Neg(at_most(x, Parts::is_float ? 89 : 710)), 50)));
    const V scale = parts.half_scale();
    const V half = hn::MulAdd(parts.expm1_r, scale, hn::Sub(scale, all(x, 0.5)));
    return hn::IfThenElse(hn::Lt(hn::Abs(x), all(x, 0x1p-60)), x, hn::Add(half, half));
  }
};

/// sinh or cosh, from h = exp(|x|) / 2, which overflows only where they do.
template <bool Odd>
struct Hyperbolic : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    using Parts = ExpParts<V>;
    const V size = at_most(hn::Abs(x), Parts::is_float ? 89.5 : 710.5);
    const Parts parts(size);
    const V scale =
        Parts::power_of_two(hn::Sub(parts.n_bits, hn::Set(typename Parts::IntegerTag(), 2)));
    const V quarter = hn::MulAdd(parts.expm1_r, scale, scale);
    if constexpr (Odd) {
      // With t = exp(|x|) - 1, which does not cancel near zero, it is (t + t / (t + 1)) / 2.
      const V t = hn::MulAdd(parts.expm1_r, scale, hn::Sub(scale, all(x, 0.25)));
      const V result = hn::MulAdd(hn::Div(t, quarter), all(x, 0.5), hn::Add(t, t));
      return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, all(x, 0x1p-30)), size, result), x);
    } else {
      return hn::MulAdd(quarter, all(x, 2), hn::Div(all(x, 0.125), quarter));
    }
  }
};

enum class Base { e, two, ten };

/// Splits a positive, normal x into 2^k (1 + f), where 1 + f is within a factor of sqrt 2 of 1.
template <class V, class T = hn::TFromV<V>>
struct LogParts {
  static constexpr bool is_float = std::is_same_v<T, float>;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;

  HWY_INLINE explicit LogParts(V x) {
    const hn::DFromV<V> tag;
    const auto bits = [&](V value) HWY_ATTR {
      return hn::BitCast(hn::RebindToUnsigned<decltype(tag)>(), value);
    };
    const auto one = bits(all(x, 1));
    const auto exponent = hn::ShiftRight<fraction_bits>(
        hn::Add(bits(x), hn::Sub(one, bits(all(x, std::numbers::sqrt2 / 2)))));
    const V rounder = all(x, is_float ? 0x1p23 : 0x1p52);
    k = hn::Sub(hn::BitCast(tag, hn::Or(exponent, bits(rounder))),
                hn::Add(rounder, all(x, std::numeric_limits<T>::max_exponent - 1)));
    f = hn::Sub(
        hn::BitCast(tag, hn::Add(hn::Sub(bits(x), hn::ShiftLeft<fraction_bits>(exponent)), one)),
        all(x, 1));
    // ln(1 + f) = 2 atanh(s), and 2 s = f - f^2 / 2 + s f^2 / 2.
    const V s = hn::Div(f, hn::Add(f, all(x, 2)));
    const V z = hn::Mul(s, s);
    const V half_square = hn::Mul(hn::Mul(f, all(x, 0.5)), f);
    rest = hn::MulSub(s, hn::MulAdd(z, series<3>(z), half_square), half_square);
  }

  /// Taylor's series of 2 atanh(s) from the term of degree K on, over s^K, in z = s^2.
  template <int K>
  static HWY_INLINE V series(V z) {
    if constexpr (K == (is_float ? 9 : 21)) {
      return all(z, 2.0 / K);
    } else {
      return hn::MulAdd(series<K + 2>(z), z, all(z, 2.0 / K));
    }
  }

  /// Each constant has two parts. The high one of log 2 is short, so k times it is exact.
  template <Base base>
  HWY_INLINE V logarithm() const {
    using std::numbers::ln2_v, std::numbers::log10e_v, std::numbers::log2e_v;
    constexpr long double unit = base == Base::e     ? 1
                                 : base == Base::two ? log2e_v<long double>
                                                     : log10e_v<long double>;
    constexpr long double of_two = base == Base::two ? 1 : ln2_v<long double> * unit;
    constexpr long double of_two_high = static_cast<int>(of_two * 0x1p15L) * 0x1p-15L;
    V low = hn::MulAdd(k, all(k, of_two - of_two_high), hn::Mul(rest, all(k, unit)));
    if (base != Base::e) low = hn::MulAdd(f, all(k, unit - static_cast<T>(unit)), low);
    const V whole = hn::Mul(k, all(k, of_two_high));
    const V sum = hn::MulAdd(f, all(k, unit), whole);
    return hn::Add(sum, hn::Add(hn::MulAdd(f, all(k, unit), hn::Sub(whole, sum)), low));
  }

  /// `result` if x is positive and finite, else the logarithm that such an x has.
  static HWY_INLINE V or_special(V x, V result) {
    const V special = hn::IfThenElse(hn::Eq(x, all(x, 0)), all(x, -HUGE_VAL),
                                     hn::IfThenElse(hn::Lt(x, all(x, 0)), all(x, NAN), x));
    return hn::IfThenElse(hn::And(hn::Gt(x, all(x, 0)), hn::Lt(x, all(x, HUGE_VAL))), result,
                          special);
  }

  V k;
  V f;
  V rest;  ///< ln(1 + f) - f.
};

template <Base base>
struct Log : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    const auto is_subnormal = hn::Lt(x, all(x, std::numeric_limits<hn::TFromV<V>>::min()));
    LogParts<V> parts(hn::IfThenElse(is_subnormal, hn::Mul(x, all(x, 0x1p60)), x));
    parts.k = hn::Sub(parts.k, hn::IfThenElseZero(is_subnormal, all(x, 60)));
    return LogParts<V>::or_special(x, parts.template logarithm<base>());
  }
};

struct Log1p : Unary {
  template <class V>
  static HWY_INLINE V apply(V x) {
    const V one = all(x, 1);
    const V sum = hn::Add(x, one);
    LogParts<V> parts(sum);
    // What the sum rounded off, times the slope of the logarithm.
    const V lost = hn::Sub(hn::Min(x, one), hn::Sub(sum, hn::Max(x, one)));
    parts.rest = hn::Add(parts.rest, hn::Div(lost, sum));
    const V result = LogParts<V>::or_special(sum, parts.template logarithm<Base::e>());
    return hn::IfThenElse(hn::Eq(sum, one), x, result);
  }
};

// The polynomials below are for float32. Each is a weighted minimax fit over its stated range.

template <class V, class... Higher>
HWY_INLINE V polynomial(V x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return all(x, constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, all(x, constant));
  }
}

struct ErfOfFloats : Unary {
  template <class Floats>
  static HWY_INLINE Floats apply(Floats x) {
    const Floats a = at_most(hn::Abs(x), 4);
    // erf(a) / a - 1 up to 15/16, and ln(erfc(a)) / a + 1 from there to 4, where erf rounds to 1.
    const Floats near = polynomial(hn::Mul(a, a), 0.128379151F, -0.376124799F, 0.112816177F,
                                   -0.0267585646F, 0.00498068752F, -0.000592512486F);
    const Floats far = polynomial(a, -0.128662005F, -0.635096312F, -0.106328048F, 0.0238407627F,
                                  -0.00367974513F, 0.000331991003F, -1.21506291e-05F);
    const ExpParts<Floats> tail(hn::MulSub(far, a, a));
    const Floats scale = ExpParts<Floats>::power_of_two(tail.n_bits);
    return hn::CopySignToAbs(
        hn::IfThenElse(hn::Ge(a, all(a, 0.9375)),
                       hn::Sub(all(a, 1), hn::MulAdd(tail.expm1_r, scale, scale)),
                       hn::MulAdd(near, a, a)),
        x);
  }
};

struct NormalCdfOfFloats : Unary {
  template <class Floats>
  static HWY_INLINE Floats apply(Floats x) {
    const Floats a = hn::Abs(x);
    // ln(erfc(a / sqrt 2)) / a up to 6. The tail beyond is under 1e-9, and counts as zero.
    const ExpParts<Floats> parts(hn::Mul(
        a, polynomial(a, -0.797885895F, -0.318292081F, -0.036413312F, 0.00493971398F,
                      -0.00013271971F, -0.000111854795F, 2.33947558e-05F, -1.61911782e-06F)));
    const Floats scale = parts.half_scale();
    const Floats tail =
        hn::IfThenZeroElse(hn::Gt(a, all(a, 6)), hn::MulAdd(parts.expm1_r, scale, scale));
    return hn::IfThenElse(hn::Gt(x, all(x, 0)), hn::Sub(all(x, 1), tail), tail);
  }
};
