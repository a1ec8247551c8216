#include "ops/registry.hpp"

#include "core/bits.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"

#include <algorithm>

namespace spool {
namespace detail {
namespace {

/// Made on first use, so that no static initialiser can be dropped or come too late.
const std::vector<Registry::Row>& sorted_rows() {
  return made_once([] {
    Registry registry;
    for (AddRows* add :
         {add_attention,  add_contractions, add_convolution,  add_elementwise,   add_indexing,
          add_losses,     add_masks,        add_matmul,       add_normalization, add_ordering,
          add_paddle,     add_pooling,      add_random,       add_rearrange,     add_reductions,
          add_resizing,   add_scans,        add_scatters,     add_segments,      add_softmax,
          add_statistics, add_views,        add_determinants, add_orthogonal,    add_systems})
      add(registry);
    std::ranges::sort(registry.rows, {}, [](const Registry::Row& row) { return row.entry.name; });
    return std::move(registry.rows);
  });
}

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Call::Call(const ops::Entry& entry, const std::vector<Tensor>& inputs,
           const ops::Attributes& attributes)
    : entry_(entry), inputs_(inputs), attributes_(attributes) {
  for (const auto& given : attributes) {
    if (std::ranges::count(entry.attributes, given.first, &ops::Attribute::name) != 0) continue;
    std::string known;
    for (const ops::Attribute& each : entry.attributes)
      known.append(known.empty() ? "" : ", ").append(each.name);
    fail(entry.name, "there is no attribute \"", given.first, "\"; it has ",
         known.empty() ? "none" : known);
  }
}

Tensor Call::input(std::string_view name) const {
  const auto position =
      std::ranges::find(entry_.inputs, name, &ops::Input::name) - entry_.inputs.begin();
  return position < std::ssize(inputs_) ? inputs_[position] : Tensor();
}

Scalar Call::scalar(std::string_view attribute) const {
  if (const auto given = attributes_.find(std::string(attribute)); given != attributes_.end())
    return given->second;
  return std::ranges::find(entry_.attributes, attribute, &ops::Attribute::name)->default_value;
}

std::int64_t Call::integer(std::string_view attribute, double low, double high) const {
  const double value = real(attribute);
  if (value != std::floor(value) || value < low || value > high)
    fail(entry_.name, "attribute ", attribute, " must be a whole number from ", low, " to ", high,
         ", not ", value);
  return static_cast<std::int64_t>(value);
}

Signature Signature::operator+(const Signature& next) const {
  return {joined(inputs, next.inputs), joined(attributes, next.attributes),
          joined(last_attributes, next.last_attributes), optional_inputs + next.optional_inputs};
}

Parameter<std::string_view> row::choice(std::string_view name, double usual, std::string_view doc,
                                        std::vector<std::string_view> words) {
  return {{{}, {{name, usual, doc}}}, [name, words = std::move(words)](const Call& call) {
            return words[call.integer(name, 0, static_cast<double>(words.size()) - 1)];
          }};
}

Parameter<std::int64_t> row::dim(double usual) {
  return attribute("dim", usual, "the dimension to work along");
}

Parameter<bool> row::keepdim() { return attribute<bool>("keepdim", 0, "1 keeps it, with size 1"); }

Parameter<Dims> row::dims(double usual, std::string_view doc) {
  return {{{}, {{"dim", usual, doc}}, {{"dims", 0, "several in its place, as the sum of 2 ^ dim"}}},
          [usual](const Call& call) {
            Dims dims;
            for (Mask rest = call.integer("dims", 0, (1 << Shape::max_rank) - 1); rest != 0;
                 rest &= rest - 1)
              dims.push_back(static_cast<std::int64_t>(lowest(rest)));
            if (dims.empty() && (call.optional("dim") || !std::isnan(usual)))
              dims.push_back(call.integer("dim"));
            return dims;
          }};
}

Registry::Row& Registry::add(const OpInfo& info, const Signature& signature,
                             std::function<Tensor(const Call&)> call) {
  const auto attributes = joined(signature.attributes, signature.last_attributes);
  ops::Entry entry{info.name, info.equation, signature.inputs, {}, attributes, !info.no_gradient, 0,
                   {}};
  for (std::size_t i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (info.dtypes.contains(dtype) || (info.promotion == Promotion::floating && dtype <= int64))
      entry.dtypes.push_back(dtype);
  }
  return rows.emplace_back(Row{std::move(entry), signature.optional_inputs, std::move(call)});
}

}  // namespace detail

const std::vector<ops::Entry>& ops::all() {
  const auto& rows = detail::sorted_rows();
  return detail::made_once([&] {
    std::vector<Entry> entries;
    for (const auto& row : rows) {
      Entry& entry = entries.emplace_back(row.entry);
      if (!entry.checkpoints.empty()) entry.version = entry.checkpoints.back().version;
    }
    return entries;
  });
}

const ops::Entry* ops::find(std::string_view name) {
  const auto found = std::ranges::lower_bound(all(), name, {}, &Entry::name);
  return found != all().end() && found->name == name ? &*found : nullptr;
}

Tensor ops::call(std::string_view name, const std::vector<Tensor>& inputs,
                 const Attributes& attributes) {
  const Entry* entry = find(name);
  if (entry == nullptr)
    detail::fail("ops::call", "there is no op \"", name, "\"; ops::all() lists them");
  const auto& row = detail::sorted_rows()[entry - all().data()];
  const std::size_t most = entry->inputs.size();
  if ((inputs.size() > most || inputs.size() + row.optional_inputs < most) &&
      entry->inputs[0].name != detail::row::any_number)
    detail::fail(name, "it takes ", inputs.size() > most ? most : most - row.optional_inputs,
                 " inputs, not ", inputs.size());
  return row.call({*entry, inputs, attributes});
}

}  // namespace spool
