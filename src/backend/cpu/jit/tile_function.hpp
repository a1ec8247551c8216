#pragma once

#include "backend/cpu/jit/target.hpp"
#include "core/iteration.hpp"
#include "program/program.hpp"

#include <string>

namespace spool::detail::host::jit {

/// How compiled code reaches an operand.
enum class Form : std::uint8_t {
  tile,      ///< In a packed buffer. For a reduced output, that gets the terms.
  uniform,   ///< One element for all.
  repeated,  ///< One element for each row.
  adjacent,  ///< This and the next three have columns 1, 2, 3 and 4 elements apart.
  every_second,
  every_third,
  every_fourth,
  strided,
  row_totals,    ///< Each row is folded into a total of `total_type`.
  column_totals  ///< Each term is folded into the total of its column. Those are adjacent.
};

/// The outputs, then the inputs. Sizes and strides are no part of a function.
using Forms = std::array<Form, max_operands>;

/// In elements. For `row_totals`, `column` is `TileFold::errors`.
struct Strides {
  std::int64_t row;
  std::int64_t column;
  std::int64_t ahead;  ///< While it folds rows, a function fetches what lies this far on.
};

/// Runs a Program on rows × columns positions, of which there are some, and returns any fault bits.
/// `scalars` has a word for each of its `Prim::scalar`, in order.
using TileFunction = unsigned (*)(std::byte* const* operands, const Strides* strides,
                                  const void* scalars, std::int64_t rows, std::int64_t columns);

/// Whether machine code calls the primitive's loop for each vector, as it has no formula for it.
constexpr bool calls_loop(Prim prim, DType dtype) {
  return traits_of(prim).cost > traits_of(Prim::exp).cost || prim == Prim::narrow ||
         prim == Prim::sin || prim == Prim::cos || prim == Prim::tan ||
         (dtype == float64 && (prim == Prim::erf || prim == Prim::normal_cdf));
}

/// A module of IR with one `TileFunction`, for a Program that is not staged.
std::string write_tile_function(const Program& program, const Forms& forms, const Target& target);

}  // namespace spool::detail::host::jit
