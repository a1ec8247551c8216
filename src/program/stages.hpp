#pragma once

#include "program/kernel.hpp"

namespace spool::detail {

/// A Program split at its folds into plain ones, which run in order over all rows or over some.
struct Stages {
  /// A value that would cost `carried_from` or more to compute again is kept in a buffer.
  Stages(std::string_view name, const Program& program, int carried_from);

  struct Buffer {
    DType dtype;
    bool is_row;
  };
  struct Stage {
    std::unique_ptr<const Kernel> kernel;
    bool is_row;  ///< It visits each row once, rather than each position.
    /// Numbered as the whole Program's outputs, then its inputs, then the buffers.
    std::vector<std::size_t> operands;
  };

  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
};

}  // namespace spool::detail
