// Folds the lists of ops into one table at compile time, so no static initialiser can be dropped.
#include "core/check.hpp"
#include "core/fork.hpp"
#include "ops/defs/activations.hpp"
#include "ops/defs/analytic.hpp"
#include "ops/defs/arithmetic.hpp"
#include "ops/defs/indexing.hpp"
#include "ops/defs/layers.hpp"
#include "ops/defs/logic.hpp"
#include "ops/defs/paddle.hpp"
#include "ops/defs/piecewise.hpp"
#include "ops/defs/structured.hpp"
#include "ops/defs/trigonometric.hpp"

#include <boost/hana/length.hpp>
#include <boost/hana/unpack.hpp>

#include <algorithm>
#include <cfloat>

namespace spool {
namespace detail {
namespace op {
namespace {

struct Row {
  OpInfo info;
  const OpDef* functors = nullptr;
  Tensor (*call)(const Call&) = nullptr;
  std::span<const Input> inputs = {};
  std::span<const Attribute> attributes = {};
  std::span<const Checkpoint> checkpoints = {};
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
  if constexpr (requires { Op::checkpoints; }) row.checkpoints = Op::checkpoints;
  return row;
}

/// The rows of some lists of ops, sorted by name.
template <class... Lists>
constexpr auto rows_of(Lists... lists) {
  std::array<Row, (decltype(hana::length(lists))::value + ...)> rows;
  Row* next = rows.data();
  (hana::unpack(
       lists, [&](auto... types) { ((*next++ = row_of<typename decltype(types)::type>()), ...); }),
   ...);
  std::sort(rows.begin(), rows.end(),
            [](const Row& a, const Row& b) { return a.info.name < b.info.name; });
  return rows;
}

constexpr auto table =
    rows_of(arithmetic_ops, piecewise_ops, analytic_ops, trigonometric_ops, activation_ops,
            logic_ops, paddle_ops, structured_ops, indexing_ops, layer_ops);
static_assert(std::adjacent_find(table.begin(), table.end(),
                                 [](const Row& a, const Row& b) {
                                   return a.info.name == b.info.name;
                                 }) == table.end(),
              "two ops have one name");

/// The row's position, or the table's size if there is none.
std::size_t position_of(std::string_view name) {
  return std::find_if(table.begin(), table.end(),
                      [&](const Row& row) { return row.info.name == name; }) -
         table.begin();
}

ops::Entry entry_of(const Row& row) {
  ops::Entry entry{row.info.name,
                   row.info.equation,
                   {row.inputs.begin(), row.inputs.end()},
                   {},
                   {row.attributes.begin(), row.attributes.end()},
                   !row.info.no_gradient,
                   row.checkpoints.empty() ? 0 : row.checkpoints.back().version,
                   {row.checkpoints.begin(), row.checkpoints.end()}};
  for (std::size_t i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (row.info.dtypes.contains(dtype) ||
        (row.info.promotion == Promotion::floating && dtype <= int64))
      entry.dtypes.push_back(dtype);
  }
  return entry;
}

template <template <Ties> class Op>
const OpDef& with_ties(Ties ties) {
  if (ties == Ties::split) return definition<Op<Ties::split>>;
  return ties == Ties::first ? definition<Op<Ties::first>> : definition<Op<Ties::second>>;
}

}  // namespace

Call::Call(const ops::Entry& entry, const std::vector<Tensor>& inputs,
           const ops::Attributes& attributes)
    : entry_(entry), inputs_(inputs), attributes_(attributes) {
  if (inputs.size() != entry.inputs.size() && entry.inputs[0].name != any_number)
    fail(entry.name, "it takes ", entry.inputs.size(), " inputs, not ", inputs.size());
  for (const auto& given : attributes) {
    if (std::any_of(entry.attributes.begin(), entry.attributes.end(),
                    [&](const Attribute& each) { return each.name == given.first; }))
      continue;
    std::string known;
    for (const Attribute& each : entry.attributes)
      known.append(known.empty() ? "" : ", ").append(each.name);
    fail(entry.name, "there is no attribute \"", given.first, "\"; it has ",
         known.empty() ? "none" : known);
  }
}

Scalar Call::scalar(std::string_view attribute) const {
  if (const auto given = attributes_.find(std::string(attribute)); given != attributes_.end())
    return given->second;
  return std::find_if(entry_.attributes.begin(), entry_.attributes.end(),
                      [&](const Attribute& each) { return each.name == attribute; })
      ->default_value;
}

std::int64_t Call::integer(std::string_view attribute, double low, double high) const {
  const double value = real(attribute);
  if (value != std::floor(value) || value < low || value > high)
    fail(entry_.name, "attribute ", attribute, " must be a whole number from ", low, " to ", high,
         ", not ", value);
  return static_cast<std::int64_t>(value);
}

}  // namespace op

const OpDef& find_builtin(std::string_view name) {
  const std::size_t position = op::position_of(name);
  if (position == op::table.size() || op::table[position].functors == nullptr)
    fail(name,
         "this build of Spool has no such elementwise op; its headers are newer than the library");
  return *op::table[position].functors;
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

}  // namespace detail

const std::vector<ops::Entry>& ops::all() {
  return detail::made_once([] {
    std::vector<Entry> entries;
    for (const auto& row : detail::op::table) entries.push_back(detail::op::entry_of(row));
    return entries;
  });
}

const ops::Entry* ops::find(std::string_view name) {
  const std::size_t position = detail::op::position_of(name);
  return position == all().size() ? nullptr : &all()[position];
}

Tensor ops::call(std::string_view name, const std::vector<Tensor>& inputs,
                 const Attributes& attributes) {
  const Entry* entry = find(name);
  if (entry == nullptr)
    detail::fail("ops::call", "there is no op \"", name, "\"; ops::all() lists them");
  const detail::op::Call arguments(*entry, inputs, attributes);
  const auto& row = detail::op::table[entry - all().data()];
  if (row.call != nullptr) return row.call(arguments);
  return detail::run_op(*row.functors, std::vector<detail::Operand>(inputs.begin(), inputs.end()));
}

}  // namespace spool
