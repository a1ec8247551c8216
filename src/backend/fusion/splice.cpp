#include "backend/fusion/splice.hpp"

#include "core/fork.hpp"
#include "core/log.hpp"
#include "core/recent.hpp"

#include <map>

namespace spool::detail::fusion {
namespace {

struct Known {
  std::vector<std::uint64_t> wiring;
  Ref<SharedKernel> kernel;
};

constinit std::mutex cache_mutex;
constinit Recent<Known>* cache = nullptr;  // Never freed, as a static's destructor may run ops.
const bool survives_fork = hold_across_fork<cache_mutex>();

/// Joins Programs end to end, and computes no value twice.
class Joiner {
 public:
  /// `inputs` has a value for each of the part's, or `no_value` where that is to be loaded as the
  /// input whose number is in `loads`.
  std::vector<ValueId> append(const Program& part, std::span<const ValueId> inputs,
                              std::span<const std::uint64_t> loads) {
    std::vector<ValueId> values;
    for (Instruction instruction : part.code) {
      for (ValueId& arg : instruction.args) arg = arg == no_value ? no_value : values[arg];
      if (instruction.prim == Prim::scalar) instruction.payload += 2 * scalars_;
      if (instruction.prim != Prim::input) {
        values.push_back(compute(instruction));
      } else if (const std::size_t i = instruction.payload; inputs[i] != no_value) {
        values.push_back(inputs[i]);
      } else {
        instruction.payload = loads[i];
        const auto [entry, is_new] = loaded_.try_emplace(loads[i], no_value);
        values.push_back(is_new ? entry->second = number(instruction) : entry->second);
      }
    }
    scalars_ += part.scalar_count;
    return values;
  }

  Program program;

 private:
  ValueId compute(Instruction instruction) {
    if (is(Category::leaf, instruction.prim)) return number(instruction);
    const Instruction& first = program.code[instruction.args[0]];
    if (first.prim == Prim::make_complex &&
        (instruction.prim == Prim::real || instruction.prim == Prim::imag))
      return first.args[instruction.prim == Prim::real ? 0 : 1];
    instruction.level = Level::uniform;
    for (const ValueId arg : instruction.args) {
      if (arg != no_value) instruction.level = std::max(instruction.level, program.code[arg].level);
    }
    return number(instruction);
  }

  ValueId number(const Instruction& instruction) {
    const auto [entry, is_new] =
        numbers_.try_emplace(instruction, static_cast<ValueId>(program.code.size()));
    if (is_new) program.code.push_back(instruction);
    return entry->second;
  }

  std::map<Instruction, ValueId> numbers_;
  std::map<std::uint64_t, ValueId> loaded_;
  std::uint64_t scalars_ = 0;
};

}  // namespace

void Splice::wire(Index begin, Index end) {
  begin_ = begin;
  end_ = end;
  places.clear();
  scalars.clear();
  wiring_.clear();
  launches.clear();
  numbers_.resize(backlog_.operands.size());
  output_count = outputs_ = 0;
  for (Index turn = begin; turn < end; ++turn) add(plan_.order[turn], false);
}

void Splice::add(Index index, bool is_repeat) {
  const Backlog::Launch& launch = backlog_.launches[index];
  for (Index input = launch.first_input; input < launch.end; ++input) {
    const Index maker = plan_.recomputed_by(input);
    if (maker != none && std::ranges::find(launches, maker) == launches.end()) add(maker, true);
  }
  launches.push_back(index);
  wiring_.push_back(launch.kernel->serial);
  for (Index input = launch.first_input; input < launch.end; ++input) {
    if (plan_.is_forwarded(input, begin_) || plan_.recomputed_by(input) != none) {
      wiring_.push_back(2 * numbers_[plan_.flows[input].source] + 1);
      continue;
    }
    const auto inputs = std::span(places).subspan(output_count);
    const Index place = backlog_.operands[input].place;
    const std::size_t number = std::ranges::find(inputs, place) - inputs.begin();
    if (number == inputs.size()) places.push_back(place);
    wiring_.push_back(2 * number);
  }
  Mask stored = 0;
  for (Index output = launch.first_output; output < launch.first_input; ++output) {
    numbers_[output] = outputs_++;
    if (is_repeat || !plan_.is_stored(output, end_)) continue;
    stored |= bit(output - launch.first_output);
    places.insert(places.begin() + output_count++, backlog_.operands[output].place);
  }
  wiring_.push_back(stored);
  const auto first = backlog_.scalars.begin() + launch.first_scalar;
  scalars.insert(scalars.end(), first, first + launch.kernel->program.scalar_count);
}

Program Splice::build() const {
  Joiner joiner;
  std::vector<ValueId> outputs;
  auto word = wiring_.begin();
  for (auto launch = launches.begin(); launch != launches.end(); ++launch, ++word) {
    const Program& part = backlog_.launches[*launch].kernel->program;
    std::vector<ValueId> inputs;
    std::vector<std::uint64_t> loads;
    for (++word; inputs.size() < part.inputs.size(); ++word) {
      inputs.push_back(*word % 2 != 0 ? outputs[*word / 2] : no_value);
      loads.push_back(*word / 2);
    }
    const std::vector<ValueId> values = joiner.append(part, inputs, loads);
    for (std::size_t k = 0; k < part.outputs.size(); ++k) {
      ProgramOutput output = part.outputs[k];
      outputs.push_back(output.value = values[output.value]);
      if (has(*word, k)) joiner.program.outputs.push_back(output);
    }
  }
  joiner.program.keep_live_code();
  return std::move(joiner.program);
}

Ref<SharedKernel> Splice::kernel(bool is_urgent) const {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : wiring_) hash = mix(hash, word);
  // Kernels are made and freed outside the lock. Threads that race may each make one.
  Recent<Known>::Entries evicted;
  const auto entry = [&]() -> Known& {
    if (cache == nullptr) cache = new Recent<Known>;
    if (Known* known =
            cache->find(hash, [&](const Known& each) { return each.wiring == wiring_; })) {
      is_urgent = true;
      return *known;
    }
    return cache->insert(hash, {wiring_, {}}, wiring_.size(), evicted);
  };
  {
    const std::lock_guard lock(cache_mutex);
    if (const Known& known = entry(); known.kernel || !is_urgent) return known.kernel;
  }
  const Ref made(new SharedKernel("auto-fusion", build()));
  log_event(LogLevel::debug, "spliced ", launches.size(), " launches into a kernel of ",
            made->kernel.program.code.size(), " instructions");
  const std::lock_guard lock(cache_mutex);
  Known& known = entry();
  if (!known.kernel) known.kernel = made;
  return known.kernel;
}

}  // namespace spool::detail::fusion
