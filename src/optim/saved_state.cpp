// An optimizer's state as named tensors. docs/files.md lists the keys, which must stay readable.

#include "core/dtype.hpp"
#include "optim/state.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>

#include <iomanip>

namespace spool::detail {
namespace {

constexpr std::string_view op = "optimizer";

std::string group_key(std::size_t group) { return "groups." + std::to_string(group) + '.'; }

}  // namespace

Tensor saved_real(double value) { return tensor(value, {.dtype = float64}); }

Tensor Restoration::take(const std::string& key, const Shape& shape, DTypeSet accepted) {
  const auto node = saved_.extract(key);
  if (node.empty()) fail(op, "the file has no ", key);
  const Tensor& value = node.mapped();
  if (value.shape() != shape || !accepted.contains(value.dtype()))
    fail(op, key, " is ", value.dtype(), " of shape ", value.shape(), ", and should be ",
         names_of(accepted), " of shape ", shape);
  return value;
}

double Restoration::take_real(const std::string& key) {
  return take(key, {}, {float64}).item<double>();
}

std::int64_t Restoration::take_count(const std::string& key) {
  const auto count = take(key, {}, {int64}).item<std::int64_t>();
  check_range(op, key, static_cast<double>(count), 0x1p62);
  return count;
}

void Restoration::expect(const std::string& key, double value) {
  if (const auto saved = take(key, {}, {int64, float64}).item<double>(); saved != value)
    fail(op, key, " is ", std::setprecision(15), saved, " in the file and ", value, " here");
}

void Restoration::expect_no_more() const {
  if (!saved_.empty())
    fail(op, "the file has ", saved_.begin()->first, ", which has no place here");
}

void Restoration::commit() const {
  const NoGrad guard;
  for (const auto& write : writes_) write();
}

std::string OptimizerState::key_of(const std::vector<std::string>& names, std::size_t entry) {
  return (names[entry].empty() ? "loose." + std::to_string(entry) : "state." + names[entry]) + '.';
}

TensorMap OptimizerState::save(const std::vector<std::string>& names) const {
  TensorMap saved;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const std::string key = group_key(g);
    saved[key + "lr"] = saved_real(groups[g].lr);
    saved[key + "base_lr"] = saved_real(groups[g].base_lr);
    for (const auto& [option, value] : groups[g].rule.settings)
      saved[key + std::string(option)] = saved_real(value);
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const std::string key = key_of(names, i);
    saved[key + "group"] = tensor(static_cast<std::int64_t>(entry.group));
    saved[key + "step"] = tensor(entry.steps);
    if (names[i].empty()) saved[key + "value"] = entry.parameter;
    for (std::size_t k = 0; entry.steps != 0 && k < entry.moments.size(); ++k)
      saved[key + std::string(groups[entry.group].rule.moments[k])] = entry.moments[k];
  }
  return saved;
}

void OptimizerState::restore(Restoration& saved, const std::vector<std::string>& names) {
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const std::string key = group_key(g);
    for (const auto& [option, value] : groups[g].rule.settings)
      saved.expect(key + std::string(option), value);
    const double lr = saved.take_real(key + "lr");
    check_range(op, key + "lr", lr);
    // It is negative if a cosine was rescaled to pass below its floor.
    const double base_lr = saved.take_real(key + "base_lr");
    check_range(op, key + "base_lr", std::abs(base_lr));
    saved.plan([&group = groups[g], lr, base_lr] {
      group.lr = lr;
      group.base_lr = base_lr;
    });
  }

  // Tensors are written in place, as a captured step has recorded their addresses.
  const auto plan_copy = [&](const std::string& key, const Tensor& target) {
    const Tensor value = saved.take(key, target.shape(),
                                    is_complex(target.dtype()) ? inexact_types : dtypes::floating);
    saved.plan([target, value] { target.copy_(value); });
  };
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Entry& entry = entries[i];
    const std::string key = key_of(names, i);
    saved.expect(key + "group", static_cast<double>(entry.group));
    const std::int64_t steps = saved.take_count(key + "step");
    saved.plan([&entry, steps] { entry.steps = steps; });
    if (names[i].empty()) plan_copy(key + "value", entry.parameter);
    if (steps != 0) prepare_moments(entry);
    for (std::size_t k = 0; k < entry.moments.size(); ++k) {
      if (steps == 0) {
        saved.plan([moment = entry.moments[k]] { moment.zero_(); });
      } else {
        plan_copy(key + std::string(groups[entry.group].rule.moments[k]), entry.moments[k]);
      }
    }
  }
}

}  // namespace spool::detail
