#pragma once

#include "backend/cpu/jit/ir.hpp"
#include "program/primitive.hpp"

#include <optional>
#include <span>

// Each primitive as IR on vectors, with the bits that its loop gives. A boolean is an `i1`.

namespace spool::detail::host::jit {

/// `from` is the dtype of the last operand. Nothing for a primitive whose loop has to be called.
std::optional<Value> write_primitive(Prim prim, DType from, DType to,
                                     std::span<const Value> operands);

/// Nothing for a primitive that is not in formulas-inl.hpp.
std::optional<Value> write_formula(Prim prim, const Value& x);

}  // namespace spool::detail::host::jit
