#pragma once

#include "program/graph.hpp"

#include <array>
#include <vector>

namespace spool::detail {

using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

/// How much a value varies. A row is the positions that differ only along the folded axes.
enum class Level : std::uint8_t { uniform, row, element };

struct Instruction {
  Prim prim = Prim::input;
  DType dtype = float32;
  std::array<ValueId, 4> args{no_value, no_value, no_value, no_value};
  /// Which input; which scalar, times 2, plus 1 for its imaginary part; a constant's bytes; or a
  /// fold's Reduce.
  std::uint64_t payload = 0;
  Level level = Level::element;

  bool is_uniform() const { return level == Level::uniform; }
  auto operator<=>(const Instruction&) const = default;
};

struct ProgramOutput {
  ValueId value = no_value;
  DType dtype = float32;  ///< As stored. A reduced value is float32, float64 or int64.
  Reduce reduce = Reduce::none;
  bool is_row = false;  ///< There is a value for each row, not for each position.
};

/// What a back end runs: typed primitives in static single assignment, free of dead code. Narrow
/// floats and complex numbers occur only next to an input or an output.
struct Program {
  std::vector<Instruction> code;
  std::vector<ProgramOutput> outputs;
  std::vector<std::size_t> inputs;  ///< For each input, its number in the Graph.
  bool is_staged = false;           ///< It has values of `Level::row`, or outputs for each row.
  bool may_fault = false;           ///< Some elements would make it report an error.
  std::size_t scalar_count = 0;     ///< It reads no more of a launch's scalars than these.

  /// Removes what no output needs, and numbers the inputs that remain.
  void keep_live_code();
  /// For each value, the most folds in a row that lead to it.
  std::vector<int> depths() const;
};

/// The dtype in which a Program folds values of `dtype`.
constexpr DType total_type(DType dtype) { return dtype <= int64 ? int64 : float64; }
/// The bytes of the `total_type` that a fold starts from.
std::uint64_t identity_of(Reduce reduce, DType dtype);

/// Expands each op's forward functor, and simplifies. No step changes a result by a single bit.
Program lower(Graph graph);

/// See `Kernel::batched`. The `raised` inputs are no longer uniform, and a mean becomes a sum.
Program for_samples(Program program, Mask raised);

/// Writes the value of a `Prim::scalar` instruction as its dtype.
void store_scalar(const Instruction& instruction, const Scalar* scalars, void* element);

}  // namespace spool::detail
