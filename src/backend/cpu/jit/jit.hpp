#pragma once

#include "backend/cpu/jit/executable.hpp"
#include "backend/cpu/jit/tile_function.hpp"
#include "core/memo.hpp"

#include <optional>

// Decides when a Program becomes machine code, and keeps that code.

namespace spool::detail::host::jit {

enum class Policy : std::uint8_t { never, when_hot, always };

/// At first as SPOOL_JIT says. It turns to `never` on a CPU with no `Target`, or with no LLVM.
std::atomic<Policy>& policy();

/// How many functions have been compiled, and how many could not be.
struct Counts {
  std::atomic<std::int64_t> compiled = 0;
  std::atomic<std::int64_t> failed = 0;
};
Counts& counts();

/// The machine code of one kernel, for each way in which its operands have been laid out.
class MachineCode {
 public:
  explicit MachineCode(const Program& program);

  /// Null while the tiles have to run. `saving` is the time that machine code would save this
  /// launch, in passes of a loop over one element. Once the savings that were missed add up to what
  /// compiling costs, the calling thread compiles.
  TileFunction find(const Forms& forms, std::int64_t saving) const;

 private:
  struct Variant {
    mutable std::atomic<TileFunction> function = nullptr;
    mutable std::atomic<std::int64_t> missed = 0;
    mutable std::atomic<bool> has_failed = false;
    mutable std::optional<Executable> code;
  };

  void compile(const Forms& forms, const Variant& variant) const;

  const Program& program_;
  std::int64_t size_;   ///< About how many instructions its IR has for a vector.
  std::int64_t price_;  ///< Of compiling, in the unit of savings.
  Memo<Forms, Variant, 2> variants_;
};

}  // namespace spool::detail::host::jit
