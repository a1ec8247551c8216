#pragma once

#include <spool/detail/export.hpp>
#include <spool/detail/shared_state.hpp>

#include <cstdint>

namespace spool {

class Tensor;
namespace detail {
struct GeneratorState;
struct GeneratorReference;
}  // namespace detail

/// A random stream of its own, for one chain or thread: `randn({3}, {.generator = g})` advances
/// g and no other. Copies of it share the stream.
class SPOOL_API Generator {
 public:
  /// It draws what the process's stream would after `manual_seed(seed)`.
  explicit Generator(std::uint64_t seed = 0);
  /// Restarts the stream.
  void manual_seed(std::uint64_t seed) const;
  /// Where it stands, as an int64 tensor on the CPU, which can be saved as any other.
  Tensor get_state() const;
  /// Takes it back to a state from `get_state`.
  void set_state(const Tensor& state) const;

 private:
  friend struct detail::GeneratorReference;
  detail::SharedState<detail::GeneratorState> state_;
};

/// Names a generator without owning it, so that options stay plain values.
struct SPOOL_API detail::GeneratorReference {
  GeneratorReference() = default;
  GeneratorReference(const Generator& generator);

  std::uint64_t serial = 0;
};

}  // namespace spool
