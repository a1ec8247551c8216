#pragma once

#include "backend/cuda/kernel_call.hpp"
#include "backend/cuda/passes.hpp"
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
  /// The expression of an input's pack at these positions.
  std::string loaded(std::size_t operand) const;
  /// Computes and stores W positions. The caller has loaded all of `in<operand>`, so an output may
  /// be an input.
  void write_lanes(const ProgramPass& pass);
  void open_kernel();

  std::size_t operand_of(ValueId input) const {
    return program_.outputs.size() + program_.code[input].payload;
  }
  std::string_view type_of(const ProgramPass::Total& total) const {
    return type_name(total_type(program_.code[total.terms].dtype));
  }
  std::string function_of(const ProgramPass::Total& total) const;

  const Program& program_;
  Variant variant_;
  Mask all_ = first(variant_.rank);
  std::vector<DType> dtypes_;  ///< Of the operands.
  TextStream out_;

 private:
  std::string stride(std::size_t operand, std::size_t loop) const;
  /// The arguments that say where a pack is.
  std::string place(std::size_t operand) const;

  std::size_t operands_;
  std::size_t next_scalar_;
  std::size_t first_size_;
};

/// A kernel in which each thread takes some positions, and whose sums are of everything.
std::string write_by_positions(const Program& program, const Variant& variant);
/// A kernel in which a team of threads takes each row, in a pass for each depth of folds.
std::string write_by_rows(const Program& program, const Variant& variant);

}  // namespace spool::detail::gpu
