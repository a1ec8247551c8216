#pragma once

#include "backend/cpu/jit/ir.hpp"
#include "backend/cpu/jit/tile_function.hpp"

#include <optional>

// Loads and stores of an operand's elements, as IR.

namespace spool::detail::host::jit {

/// The columns that one vector takes.
struct Columns {
  Value first;
  std::optional<Value> count = {};  ///< Set at the end of a row, where it may be under the lanes.
};

/// True in the first `count` of `lanes`.
Value first_lanes(const Value& count, int lanes);

/// An operand in one row. No access goes beyond the row's first and last elements.
struct RowAccess {
  /// The first element, in every lane.
  Value spread() const;
  /// Lanes beyond the count get any value.
  Value read(const Columns& columns) const;
  void write(const Value& values, const Columns& columns) const;
  /// Whether `read` takes whole vectors between the columns, so that the last must have a count.
  bool reads_gaps() const { return form > Form::adjacent && form < Form::strided; }

  const Target* target;
  Form form;
  DType dtype;
  std::string row;  ///< Its address.
  Value step;       ///< From column to column, in bytes.
};

/// @name Between a boolean's two forms. Any other value stays as it is.
/// @{
Value from_memory(DType dtype, const Value& stored);
Value to_memory(DType dtype, const Value& value);
/// @}

}  // namespace spool::detail::host::jit
