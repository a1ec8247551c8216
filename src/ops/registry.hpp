#pragma once

#include "core/dtype.hpp"

#include <spool/expr.hpp>
#include <spool/registry.hpp>

#include <climits>
#include <cmath>
#include <functional>
#include <optional>

// A row of the registry binds a public function: `add` takes one Parameter for each of its own, so
// that none can be left out. Attributes keep their order from release to release.

namespace spool::detail {

/// The arguments of `ops::call`, checked against the op's entry.
class Call {
 public:
  Call(const ops::Entry& entry, const std::vector<Tensor>& inputs,
       const ops::Attributes& attributes);

  const Tensor& operator[](std::size_t i) const { return inputs_[i]; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  /// Undefined if it was left out.
  Tensor input(std::string_view name) const;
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

 private:
  const ops::Entry& entry_;
  const std::vector<Tensor>& inputs_;
  const ops::Attributes& attributes_;
};

/// The inputs and attributes that stand for some of a function's parameters.
struct Signature {
  std::vector<ops::Input> inputs = {};
  std::vector<ops::Attribute> attributes = {};
  std::vector<ops::Attribute> last_attributes = {};  ///< They follow all others in the entry.
  std::size_t optional_inputs = 0;                   ///< A call may leave out so many at the end.

  Signature operator+(const Signature& next) const;
};

/// How a call gives a parameter of type T.
template <class T>
struct Parameter {
  using Passed = std::conditional_t<
      std::is_trivially_copyable_v<T> && !std::is_aggregate_v<T> && sizeof(T) <= 24, T, const T&>;

  Signature signature;
  std::function<T(const Call&)> read;
};

namespace row {

/// The name of the one input of an op that takes any number.
inline constexpr std::string_view any_number = "tensors...";

inline Parameter<Tensor> input(std::string_view name = "x", std::string_view doc = "the operand") {
  return {{{{name, doc}}}, [name](const Call& call) { return call.input(name); }};
}

/// One that a call may leave out, if it leaves out all later ones.
inline Parameter<Tensor> optional_input(std::string_view name, std::string_view doc) {
  Parameter<Tensor> parameter = input(name, doc);
  parameter.signature.optional_inputs = 1;
  return parameter;
}

/// A list of integers, which an attribute cannot hold.
template <class List>
Parameter<List> list(std::string_view name, std::string_view doc) {
  return {{{{name, doc}}},
          [name](const Call& call) { return List(call.input(name).to_vector<std::int64_t>()); }};
}

template <class T = std::int64_t>
Parameter<T> attribute(std::string_view name, double usual, std::string_view doc) {
  return {{{}, {{name, usual, doc}}}, [name](const Call& call) -> T {
            if constexpr (std::is_same_v<T, bool>)
              return call.flag(name);
            else if constexpr (std::is_same_v<T, int>)
              return static_cast<int>(call.integer(name, INT_MIN, INT_MAX));
            else if constexpr (std::is_integral_v<T>)
              return call.integer(name);
            else if constexpr (std::is_floating_point_v<T>)
              return static_cast<T>(call.real(name));
            else if constexpr (std::is_same_v<T, std::optional<double>>)
              return call.optional(name);
            else if constexpr (std::is_same_v<T, std::optional<std::int64_t>>)
              return call.optional(name) ? T(call.integer(name)) : T();
            else
              return call.scalar(name);
          }};
}

/// A word, given as its position in `words`.
Parameter<std::string_view> choice(std::string_view name, double usual, std::string_view doc,
                                   std::vector<std::string_view> words);
Parameter<std::int64_t> dim(double usual);
Parameter<bool> keepdim();
/// One dimension, or all for NaN; or any set of them.
Parameter<Dims> dims(double usual = NAN,
                     std::string_view doc = "the dimension to fold; NaN folds all");

template <class Options, class Field, class T>
struct Member {
  Field Options::*field;
  Parameter<T> value;
};
template <class Options, class Field, class T>
Member(Field Options::*, Parameter<T>) -> Member<Options, Field, T>;

template <class>
struct AnyValue {
  template <class T>
  operator T() const;
};
template <class Options, class... Each>
concept has_fields_for = requires {
  Options{AnyValue<Each>()...};
};

/// A struct of options, from a Member for each of its fields.
template <class Options, class... Fields, class... Values>
Parameter<Options> options(const Member<Options, Fields, Values>&... members) {
  static_assert(has_fields_for<Options, Fields...> && !has_fields_for<Options, Fields..., void>,
                "bind each field once");
  return {(... + members.value.signature), [=](const Call& call) {
            Options result;
            ((result.*members.field = members.value.read(call)), ...);
            return result;
          }};
}

}  // namespace row

class Registry {
 public:
  struct Row {
    ops::Entry entry;
    std::size_t optional_inputs;
    std::function<Tensor(const Call&)> call;
  };

  Row& add(const OpInfo& info, const Signature& signature, std::function<Tensor(const Call&)> call);

  /// Of several results, a further attribute picks one.
  template <class Result = Tensor, class... Types>
  Row& add(const OpInfo& info,
           std::type_identity_t<Result (*)(typename Parameter<Types>::Passed...)> function,
           const Parameter<Types>&... parameters) {
    Signature signature = (... + parameters.signature);
    if constexpr (std::is_same_v<Result, ValuesAndIndices>)
      signature.attributes.push_back({"indices", 0, "1 gives them in place of the values"});
    if constexpr (std::is_same_v<Result, std::vector<Tensor>>)
      signature.attributes.push_back({"part", 0, "which result to give"});
    return add(info, signature, [=](const Call& call) {
      const Result result = function(parameters.read(call)...);
      if constexpr (std::is_same_v<Result, ValuesAndIndices>) {
        return call.flag("indices") ? result.indices : result.values;
      } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
        return result[call.integer("part", 0, static_cast<double>(result.size()) - 1)];
      } else {
        return result;
      }
    });
  }

  std::vector<Row> rows;
};

constexpr OpInfo without_gradient(std::string_view name, std::string_view equation,
                                  DTypeSet dtypes) {
  return {.name = name, .equation = equation, .dtypes = dtypes, .no_gradient = true};
}

/// Each adds the rows of one file.
using AddRows = void(Registry& registry);
AddRows add_attention, add_contractions, add_convolution, add_determinants, add_elementwise,
    add_indexing, add_losses, add_masks, add_matmul, add_normalization, add_ordering,
    add_orthogonal, add_paddle, add_pooling, add_random, add_rearrange, add_reductions,
    add_resizing, add_scans, add_scatters, add_segments, add_softmax, add_statistics, add_systems,
    add_views;

}  // namespace spool::detail
