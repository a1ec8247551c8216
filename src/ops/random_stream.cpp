// Where random numbers come from: the process's stream, or a Generator's.
#include "ops/random_stream.hpp"

#include "core/fork.hpp"

#include <map>
#include <mutex>

namespace spool {

using namespace detail;

namespace {

/// Guards every stream. It is held only to move one.
constinit std::mutex stream_mutex;
constinit RandomPosition process_stream{};
const bool survives_fork = hold_across_fork<stream_mutex>();

/// Those that live, by serial.
auto& generators() {
  return made_once([] { return std::map<std::uint64_t, std::weak_ptr<GeneratorState>>(); });
}

RandomPosition take(RandomPosition& stream, std::int64_t count) {
  const std::lock_guard lock(stream_mutex);
  return std::exchange(stream, advanced(stream, count));
}

void move_to(RandomPosition& stream, RandomPosition position) noexcept {
  const std::lock_guard lock(stream_mutex);
  stream = position;
}

RandomPosition reserve_blocks(std::int64_t count, RandomScope* scope) {
  if (scope != nullptr) return scope->reserve(count);
  const auto generator = DrawingFrom::present();
  return take(generator ? generator->position : process_stream, count);
}

void set_position(RandomPosition position, RandomScope* scope) noexcept {
  scope != nullptr ? scope->set(position) : move_to(process_stream, position);
}

void move_generator(GeneratorState& generator, RandomPosition position) {
  if (RandomScope::innermost == nullptr || !RandomScope::innermost->repeats())
    move_to(generator.position, position);
}

std::shared_ptr<GeneratorState> generator_of(GeneratorReference reference) {
  if (reference.serial == 0) return nullptr;
  auto& all = generators();
  const std::lock_guard lock(stream_mutex);
  const auto entry = all.find(reference.serial);
  auto generator = entry != all.end() ? entry->second.lock() : nullptr;
  if (!generator)
    fail("Generator", "the options name one that has been destroyed; keep it in a variable");
  return generator;
}

RandomPosition start_of(std::uint64_t seed) { return {static_cast<std::int64_t>(seed), 0}; }

Tensor as_state(RandomPosition position) { return tensor({position[0], position[1]}); }

RandomPosition from_state(std::string_view op, const Tensor& state) {
  if (state.dtype() != int64 || state.shape() != Shape{2})
    fail(op, "a state is int64 of shape (2), not ", state.dtype(), " of shape ", state.shape());
  const auto values = state.to_vector<std::int64_t>();
  return {values[0], values[1]};
}

}  // namespace

RandomPosition RandomScope::reserve(std::int64_t count) { return reserve_blocks(count, outer_); }

void RandomScope::set(RandomPosition position) noexcept { set_position(position, outer_); }

RandomPosition detail::reserve_random_blocks(std::int64_t count) {
  return reserve_blocks(count, RandomScope::innermost);
}

RandomPosition detail::random_position() { return reserve_random_blocks(0); }

void detail::set_random_position(RandomPosition position) noexcept {
  set_position(position, RandomScope::innermost);
}

void manual_seed(std::uint64_t seed) { set_random_position(start_of(seed)); }

Tensor get_rng_state() { return as_state(random_position()); }

void set_rng_state(const Tensor& state) { set_random_position(from_state("set_rng_state", state)); }

DrawingFrom::DrawingFrom(GeneratorReference reference) : DrawingFrom(generator_of(reference)) {}

GeneratorReference::GeneratorReference(const Generator& generator)
    : serial(generator.state_->serial) {}

GeneratorState::~GeneratorState() {
  auto& all = generators();
  const std::lock_guard lock(stream_mutex);
  all.erase(serial);
}

Generator::Generator(std::uint64_t seed) {
  static std::uint64_t made = 0;
  auto& all = generators();
  state_ = std::make_shared<GeneratorState>(start_of(seed));
  const std::lock_guard lock(stream_mutex);
  state_->serial = ++made;
  all.emplace(state_->serial, state_);
}

void Generator::manual_seed(std::uint64_t seed) const { move_generator(*state_, start_of(seed)); }

Tensor Generator::get_state() const { return as_state(take(state_->position, 0)); }

void Generator::set_state(const Tensor& state) const {
  move_generator(*state_, from_state("Generator::set_state", state));
}

}  // namespace spool
