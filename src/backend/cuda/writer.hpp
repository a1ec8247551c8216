#pragma once

#include "backend/cuda/codegen.hpp"
#include "core/check.hpp"
#include "core/dtype.hpp"

// What the two forms of generated kernel share.

namespace spool::detail::gpu {

std::string_view type_name(DType dtype);

/// Writes CUDA source. Value n of the Program is `vn`, and the position along loop d is `id`.
class Writer {
 protected:
  /// Starts with the prelude, and the types `Index` and `Arguments`.
  Writer(const Program& program, const Variant& variant);

  static std::string word(std::size_t i) { return "args.word[" + std::to_string(i) + "]"; }
  static std::string address(std::size_t operand) {
    return word(KernelCall::header_size + operand);
  }
  /// In elements, along some of the loops.
  std::string offset(std::size_t operand, Mask loops) const;

  /// Takes the positions along some of the loops out of the variable `position`.
  void write_indices(Mask loops);
  /// Defines a value that is no fold. `input` is its expression if it is an input.
  void write_value(ValueId id, const std::string& input);
  void open_kernel();

  const Program& program_;
  Variant variant_;
  TextStream out_;

 private:
  std::size_t operands_;
  std::size_t next_scalar_;
  std::size_t first_size_;
};

/// A kernel in which a group of threads takes each row, in a pass for each depth of folds.
std::string write_by_rows(const Program& program, const Variant& variant);

}  // namespace spool::detail::gpu
