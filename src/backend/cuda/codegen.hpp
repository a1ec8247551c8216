#pragma once

#include "backend/backend.hpp"
#include "core/iteration.hpp"

#include <string>

namespace spool::detail::gpu {

/// All that a kernel's source depends on besides its Program: no size, stride or scalar value.
struct Variant {
  std::uint8_t rank = 1;
  std::uint8_t width = 1;  ///< The elements that a thread takes at once, along the innermost loop.
  bool wide_index = false;
  Mask repeated = 0;  ///< The operands that do not move along the innermost loop.
  Mask strided = 0;   ///< Those that move by more than one element; then `width` is 1.
  int group = 0;      ///< From `Rows`, as are the next two. If 0, the kernel goes by positions.
  Mask folded = 0;
  bool has_parts = false;
  /// Unless 0, the kernel takes a list with room for so many launches, each with blocks of its own.
  std::uint8_t list = 0;

  bool operator==(const Variant&) const = default;
};

/// A launch as a generated kernel takes it. The kernel's one parameter is the array `words`, or a
/// list of such arrays and then, for each, the block after its last.
struct KernelCall {
  explicit KernelCall(const task::Map& launch);

  /// The words that come before the operands' addresses, the scalars, and the sizes and strides.
  enum Header : std::size_t { count, rows, parts, fault, ticket, partials, header_size };

  Variant variant;
  Vector<std::uint64_t> words;  ///< The caller sets `fault`, `ticket` and `partials`.
  std::int64_t threads = 0;     ///< As many as can be used.
  std::size_t sums = 0;         ///< `partials` needs 8 bytes per block for each of these.
};

inline constexpr const char* kernel_name = "spool_kernel";

/// CUDA source with no #include.
std::string generate_source(const Program& program, const Variant& variant);

/// The cubin of `source` for sm_<architecture>, or PTX if NVRTC does not know that GPU; from the
/// cache on disk, or else from NVRTC. It needs no GPU. `op` names the kernel in the log and in
/// errors.
std::string device_code_of(std::string_view op, const std::string& source, int architecture);

}  // namespace spool::detail::gpu
