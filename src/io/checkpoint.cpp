// docs/files.md describes the format. Every later release must open each version of it.
#include "io/checkpoint.hpp"

#include "core/observer.hpp"
#include "io/formats.hpp"
#include "nn/module_state.hpp"
#include "optim/state.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/elementwise.hpp>
#include <spool/factories.hpp>

namespace spool {

using namespace detail;

namespace {

const char* const version_key = "spool.checkpoint";
const char* const optimizer_key = "spool.optimizer";
const char* const schedule_key = "spool.schedule";
const char* const rates_key = "spool.rate_sources";
/// The format has no complex128, so such a tensor is two of float64, with these before its name.
const char* const real_prefix = "complex128.real.";
const char* const imaginary_prefix = "complex128.imag.";
constexpr std::string_view version = "1";

/// The name that each of the optimizer's parameters has in the model; empty if it has none.
std::vector<std::string> names_in(const nn::Module& model, const OptimizerState& optimizer) {
  std::map<const TensorImpl*, std::string> known;
  for (const auto& [name, parameter] : model.named_parameters())
    known[Access::get(parameter)] = name;
  std::vector<std::string> names;
  for (const auto& entry : optimizer.entries) names.push_back(known[Access::get(entry.parameter)]);
  return names;
}

std::string kind_of(const ScheduleState* schedule) {
  return schedule != nullptr ? schedule->kind : "none";
}

void check_call(const FileName& file, const OptimizerState& optimizer,
                const ScheduleState* schedule) {
  Observer::tell(&Observer::will_change_host_state, file.op);
  if (schedule != nullptr && schedule->optimizer.get() != &optimizer)
    fail(file.op, "the schedule belongs to another optimizer");
}

void write_checkpoint(const FileName& file, const nn::Module& model,
                      const OptimizerState& optimizer, const ScheduleState* schedule,
                      const TensorMap& extra) {
  check_call(file, optimizer, schedule);
  TensorMap all{{"random.state", get_rng_state()}};
  const auto add_section = [&](const std::string& prefix, const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) {
      const std::string key = prefix + name;
      if (tensor.defined() && tensor.dtype() == complex128) {
        all.emplace(real_prefix + key, real(tensor.detach()));
        all.emplace(imaginary_prefix + key, imag(tensor.detach()));
      } else {
        all.emplace(key, tensor);
      }
    }
  };
  add_section("model.", model.state_dict());
  add_section("optimizer.", optimizer.save(names_in(model, optimizer)));
  add_section("extra.", extra);
  if (schedule != nullptr) {
    all.emplace("schedule.step", tensor(schedule->steps));
    for (const auto& [name, value] : schedule->memory)
      all.emplace("schedule." + name, saved_real(value));
  }
  std::string rate_sources;
  for (const auto& group : optimizer.groups) rate_sources += static_cast<char>(group.source);
  write_safetensors(file, all,
                    {{version_key, std::string(version)},
                     {optimizer_key, std::string(optimizer.name)},
                     {rates_key, rate_sources},
                     {schedule_key, kind_of(schedule)}});
}

/// Moves the tensors whose names start with `prefix` out of `all`, and drops the prefix.
TensorMap take_section(TensorMap& all, const std::string& prefix) {
  TensorMap section;
  auto entry = all.lower_bound(prefix);
  for (; entry != all.end() && entry->first.starts_with(prefix); entry = all.erase(entry))
    section.emplace(entry->first.substr(prefix.size()), entry->second);
  return section;
}

void join_complex_parts(const FileName& file, TensorMap& all) {
  for (const auto& [key, re] : take_section(all, real_prefix)) {
    const auto im = all.extract(imaginary_prefix + key);
    if (im.empty() || re.dtype() != float64 || im.mapped().dtype() != float64 ||
        re.shape() != im.mapped().shape() ||
        !all.emplace(key, call<"complex">(re, im.mapped())).second)
      file.refuse("is damaged: the two parts of ", excerpt(key), " do not match");
  }
}

/// A rate that the schedule set is computed again, as this program's may be of another length.
void resume_rates(OptimizerState& optimizer, const ScheduleState* schedule,
                  std::string_view sources) {
  for (std::size_t g = 0; g < optimizer.groups.size(); ++g) {
    OptimizerState::Group& group = optimizer.groups[g];
    // Older files do not say, but `set_lr` leaves the two rates equal.
    const RateSource guess = group.lr == group.base_lr ? RateSource::caller : RateSource::schedule;
    group.source = sources.empty() ? guess : static_cast<RateSource>(sources[g]);
    if (schedule != nullptr && schedule->is_latest() && schedule->curve &&
        group.source == RateSource::schedule)
      group.lr = schedule->rate(group.base_lr);
  }
}

TensorMap commit(const CheckedCheckpoint& checkpoint) {
  checkpoint.restoration.commit();
  return checkpoint.extra;
}

}  // namespace

CheckedCheckpoint detail::read_checkpoint(const std::string& path, const nn::Module& model,
                                          optim::Optimizer& optimizer_handle,
                                          optim::LRScheduler* schedule_handle) {
  OptimizerState& optimizer = *OptimAccess::state(optimizer_handle);
  ScheduleState* schedule =
      schedule_handle != nullptr ? &OptimAccess::state(*schedule_handle) : nullptr;
  PlainFile file({"load_checkpoint", path});
  check_call(file, optimizer, schedule);
  Metadata metadata{{version_key, ""}, {optimizer_key, ""}, {rates_key, ""}, {schedule_key, ""}};
  TensorMap all = read_safetensors(file, metadata);
  if (metadata[version_key].empty())
    file.refuse("is not a checkpoint; for weights alone, use load and load_state_dict");
  if (metadata[version_key] != version)
    file.refuse("has checkpoint version ", excerpt(metadata[version_key]),
                ", and this release reads version ", version, "; use a newer Spool");
  if (metadata[optimizer_key] != optimizer.name)
    file.refuse("has the optimizer ", excerpt(metadata[optimizer_key]), ", not ", optimizer.name);
  if (metadata[schedule_key] != kind_of(schedule))
    file.refuse("has the schedule ", excerpt(metadata[schedule_key]), ", not ", kind_of(schedule));

  join_complex_parts(file, all);
  const auto take = [&](const std::string& key, DType dtype, const Shape& shape) {
    const auto node = all.extract(key);
    if (node.empty() || node.mapped().dtype() != dtype || node.mapped().shape() != shape)
      file.refuse("is damaged: it needs ", key, " as ", dtype, " of shape ", shape);
    return node.mapped();
  };
  const Tensor random_state = take("random.state", int64, {2});
  const auto steps =
      schedule != nullptr ? take("schedule.step", int64, {}).item<std::int64_t>() : 0;
  auto memory = schedule != nullptr ? schedule->memory : decltype(schedule->memory)();
  for (auto& [name, value] : memory) value = take("schedule." + name, float64, {}).item<double>();
  const TensorMap weights = take_section(all, "model.");
  const TensorMap extra = take_section(all, "extra.");
  Restoration restoration(take_section(all, "optimizer."));
  if (!all.empty()) file.refuse("has an unknown tensor ", excerpt(all.begin()->first));

  restoration.plan([=] {
    model.load_state_dict(weights);
    if (schedule != nullptr) std::tie(schedule->steps, schedule->memory) = std::pair(steps, memory);
    set_rng_state(random_state);
  });
  try {
    check_state_dict(model, weights);
    check_range("schedule", "step", static_cast<double>(steps), 0x1p62);
    optimizer.restore(restoration, names_in(model, optimizer));
    restoration.expect_no_more();
  } catch (const Error& error) {
    file.refuse("does not match: ", error.what());
  }
  const std::string& sources = metadata[rates_key];
  if (!sources.empty() && (sources.size() != optimizer.groups.size() ||
                           sources.find_first_not_of("osc") != std::string::npos))
    file.refuse("is damaged: ", rates_key, " needs one of o, s and c for each group");
  restoration.plan([&optimizer, schedule, sources] { resume_rates(optimizer, schedule, sources); });
  return {weights, extra, std::move(restoration)};
}

void save_checkpoint(const std::string& path, const nn::Module& model,
                     const optim::Optimizer& optimizer, const TensorMap& extra) {
  write_checkpoint({"save_checkpoint", path}, model, *OptimAccess::state(optimizer), nullptr,
                   extra);
}

void save_checkpoint(const std::string& path, const nn::Module& model,
                     const optim::Optimizer& optimizer, const optim::LRScheduler& schedule,
                     const TensorMap& extra) {
  write_checkpoint({"save_checkpoint", path}, model, *OptimAccess::state(optimizer),
                   &OptimAccess::state(schedule), extra);
}

TensorMap load_checkpoint(const std::string& path, const nn::Module& model,
                          optim::Optimizer& optimizer) {
  return commit(read_checkpoint(path, model, optimizer, nullptr));
}

TensorMap load_checkpoint(const std::string& path, const nn::Module& model,
                          optim::Optimizer& optimizer, optim::LRScheduler& schedule) {
  return commit(read_checkpoint(path, model, optimizer, &schedule));
}

}  // namespace spool
