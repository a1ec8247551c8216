// Folds the lists of elementwise ops into one table at compile time.
#include "core/check.hpp"
#include "ops/elementwise/activations.hpp"
#include "ops/elementwise/analytic.hpp"
#include "ops/elementwise/arithmetic.hpp"
#include "ops/elementwise/logic.hpp"
#include "ops/elementwise/piecewise.hpp"
#include "ops/elementwise/special.hpp"
#include "ops/elementwise/trigonometric.hpp"

#include <boost/hana/flatten.hpp>
#include <boost/hana/unpack.hpp>

#include <cfloat>

namespace spool::detail {
namespace op {
namespace {

struct Row {
  OpInfo info;
  const OpDef* functors = nullptr;
  Tensor (*call)(const Call&) = nullptr;
  std::span<const Input> inputs = {};
  std::span<const Attribute> attributes = {};
};

constexpr auto two_inputs = x_and_y("the first operand", "the second operand");

template <class Op>
constexpr Row row_of() {
  Row row{Op::info};
  if constexpr (requires { &Op::forward; }) {
    row.functors = &definition<Op>;
    row.inputs = arity_of(&Op::forward) == 1 ? std::span<const Input>(one_input) : two_inputs;
  }
  if constexpr (requires { &Op::call; }) row.call = &Op::call;
  if constexpr (requires { Op::inputs; }) row.inputs = Op::inputs;
  if constexpr (requires { Op::attributes; }) row.attributes = Op::attributes;
  return row;
}

constexpr auto table = hana::unpack(
    hana::flatten(hana::make_tuple(arithmetic_ops, piecewise_ops, analytic_ops, trigonometric_ops,
                                   activation_ops, special_ops, logic_ops)),
    [](auto... types) { return std::array{row_of<typename decltype(types)::type>()...}; });

template <template <Ties> class Op>
const OpDef& with_ties(Ties ties) {
  if (ties == Ties::split) return definition<Op<Ties::split>>;
  return ties == Ties::first ? definition<Op<Ties::first>> : definition<Op<Ties::second>>;
}

}  // namespace
}  // namespace op

void add_elementwise(Registry& registry) {
  for (const op::Row& row : op::table) {
    registry.add(
        row.info,
        {{row.inputs.begin(), row.inputs.end()}, {row.attributes.begin(), row.attributes.end()}},
        [&row](const Call& call) {
          if (row.call != nullptr) return row.call(call);
          return run_op(*row.functors,
                        std::vector<Operand>(call.inputs().begin(), call.inputs().end()));
        });
  }
}

const OpDef& find_builtin(std::string_view name) {
  for (const op::Row& row : op::table) {
    if (row.info.name == name && row.functors != nullptr) return *row.functors;
  }
  fail(name,
       "this build of Spool has no such elementwise op; its headers are newer than the library");
}

const OpDef& maximum_op(Ties ties) { return op::with_ties<op::Maximum>(ties); }
const OpDef& minimum_op(Ties ties) { return op::with_ties<op::Minimum>(ties); }

const OpDef& gelu_op(const GeluOptions& options) {
  if (options.approximate == "tanh") return definition<op::GeluTanh>;
  if (options.approximate != "none")
    fail("gelu", "approximate is \"none\" or \"tanh\", not \"", options.approximate, '"');
  return definition<op::Gelu>;
}

std::array<Scalar, 3> replacements(DType dtype, const NanToNumOptions& options) {
  if (!is_floating_point(dtype)) return {false, false, false};  // These promote nothing.
  constexpr std::array<double, 4> greatest{65504, 0x1.fep127, FLT_MAX, DBL_MAX};
  const double bound = greatest[static_cast<int>(dtype) - static_cast<int>(float16)];
  return {options.nan, options.posinf.value_or(bound), options.neginf.value_or(-bound)};
}

const OpDef& power_op(const Operand& exponent) {
  if (exponent.tensor != nullptr || exponent.expr != nullptr || is_complex(exponent.scalar.dtype()))
    return definition<op::Pow>;
  const auto value = exponent.scalar.to<double>();
  if (value == 2) return definition<op::PowFixed<4>>;
  if (value == 3) return definition<op::PowFixed<6>>;
  if (value == 1) return definition<op::PowFixed<2>>;
  if (value == 0.5) return definition<op::PowFixed<1>>;
  if (value == -1) return definition<op::PowFixed<-2>>;
  return value < 0 ? definition<op::PowNegative> : definition<op::Pow>;
}

}  // namespace spool::detail
