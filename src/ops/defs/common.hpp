#pragma once

#include "core/dtype.hpp"
#include "program/trace.hpp"

#include <spool/registry.hpp>
#include <spool/spool.hpp>

#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>

#include <array>
#include <cmath>
#include <optional>

// An op is a struct with `info`, and these members where they apply:
//   forward, backward  its functors over Expr, if it is elementwise. Only `forward` may use `prim`:
//                      `backward` is differentiated in turn, and a primitive has no gradient.
//   call               what `ops::call` runs, if that is more than applying the functors
//   inputs, attributes, checkpoints   its documentation
// It is registered by standing in the list at the end of its file.

namespace spool::detail::op {

namespace hana = boost::hana;
using ops::Attribute;
using ops::Checkpoint;
using ops::Input;

/// The arguments of `ops::call`, checked against the op's entry.
class Call {
 public:
  Call(const ops::Entry& entry, const std::vector<Tensor>& inputs,
       const ops::Attributes& attributes);

  const Tensor& operator[](std::size_t i) const { return inputs_[i]; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  Scalar scalar(std::string_view attribute) const;
  double real(std::string_view attribute) const { return scalar(attribute).to<double>(); }
  /// Throws unless the attribute is a whole number from `low` to `high`.
  std::int64_t integer(std::string_view attribute, double low = -0x1p53,
                       double high = 0x1p53) const;
  bool flag(std::string_view attribute) const { return integer(attribute, 0, 1) != 0; }
  /// An attribute for which NaN stands for none.
  std::optional<double> optional(std::string_view attribute) const {
    return std::isnan(real(attribute)) ? std::nullopt : std::optional(real(attribute));
  }
  std::optional<std::int64_t> dim() const {
    return optional("dim") ? std::optional(integer("dim")) : std::nullopt;
  }
  Dims dims() const { return dim() ? Dims(*dim()) : Dims(); }

 private:
  const ops::Entry& entry_;
  const std::vector<Tensor>& inputs_;
  const ops::Attributes& attributes_;
};

inline constexpr DTypeSet numeric_types = real_types | dtypes::complex;
inline constexpr DTypeSet bit_types = dtypes::integer | DTypeSet{boolean};

/// The inputs x and y, with what each is.
constexpr std::array<Input, 2> x_and_y(std::string_view x, std::string_view y) {
  return {{{"x", x}, {"y", y}}};
}

/// The name of the one input of an op that takes any number.
inline constexpr std::string_view any_number = "tensors...";
inline constexpr std::array one_input{Input{"x", "the operand"}};

/// The description of a function of real numbers, which takes integers as float32.
constexpr OpInfo real_function(std::string_view name, std::string_view equation) {
  return {name, equation, dtypes::floating, Promotion::floating};
}

/// The forward functor of an op that is one primitive of one operand.
template <Prim which>
struct Primitive {
  static Expr forward(Expr x) { return prim(which, x); }
};

inline Expr make_complex(Expr re, Expr im) { return call<"complex">(re, im); }

/// A number in the dtype of `model`; a choice between two bare numbers would be float32.
inline Expr number_like(Expr model, double value) { return Expr(value).to(model.dtype()); }

/// 2 to this power, and its reciprocal, are the ends of the range of normal numbers of x's dtype.
inline int widest_exponent(Expr x) { return real_type(x.dtype()) == float64 ? 1022 : 126; }

/// A power of two that moves x and y away from both ends of the range; 1 for all but extreme ones.
inline Expr moderating_scale(Expr x, Expr y) {
  const Expr size = maximum(abs(x), abs(y));
  const double bound = std::ldexp(1, widest_exponent(x) - 26);
  return where(size > bound, 0.25, where(size < 1 / bound && size != 0, 0x1p60, number_like(x, 1)));
}

/// g * (x / y); but where that quotient is out of range, g comes first and may bring it back.
inline Expr times_quotient(Expr g, Expr x, Expr y) {
  const double most = std::ldexp(1, widest_exponent(x));
  const Expr in_range = abs(x) <= most * abs(y) && abs(y) <= most * abs(x);
  return g * (x / where(in_range, y, 1)) / where(in_range, 1, y);
}

/// The gradient of hypot(x, y), which itself may be out of range; 0 at the origin.
inline Grads<2> along_radius(Expr g, Expr x, Expr y) {
  const Expr scale = moderating_scale(x, y);
  const Expr length = hypot(x * scale, where(x == 0 && y == 0, 1, y * scale));
  return {g * (x * scale / length), g * (y * scale / length)};
}

}  // namespace spool::detail::op
