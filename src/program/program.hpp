#pragma once

#include "program/graph.hpp"

#include <array>
#include <vector>

namespace spool::detail {

using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

struct Instruction {
  Prim prim = Prim::input;
  DType dtype = float32;
  std::array<ValueId, 4> args{no_value, no_value, no_value, no_value};
  /// Which input; which scalar, times 2, plus 1 for its imaginary part; or a constant's bytes.
  std::uint64_t payload = 0;
  bool uniform = false;  ///< The same at every position.

  auto operator<=>(const Instruction&) const = default;
};

struct ProgramOutput {
  ValueId value = no_value;
  DType dtype = float32;  ///< As stored. A reduced value has the `sum_type` of this.
  Reduce reduce = Reduce::none;
};

/// What a back end runs: typed primitives in static single assignment, free of dead code. Narrow
/// floats and complex numbers occur only next to an input or an output.
struct Program {
  std::vector<Instruction> code;
  std::vector<ProgramOutput> outputs;
  std::vector<std::size_t> inputs;  ///< For each input, its number in the Graph.
};

/// Expands each op's forward functor, and simplifies. No step changes a result by a single bit.
Program lower(Graph graph);

/// Writes the value of a `Prim::scalar` instruction as its dtype.
void store_scalar(const Instruction& instruction, const Scalar* scalars, void* element);

}  // namespace spool::detail
