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
  Mask strided = 0;   ///< Those that move along it, but are not in aligned packs.
  /// Unless 0, the loop that some operand is contiguous along. Positions then go tile by tile.
  std::uint8_t across = 0;
  bool by_rows = false;    ///< Else by positions, and the next three are not used.
  bool has_parts = false;  ///< Several blocks share a row, and each pass is a launch.
  Mask folded = 0;         ///< Of the loops.
  Mask held = 0;           ///< The inputs that wait in shared memory for later passes.
  /// Unless 0, the kernel takes a list with room for so many launches, each with blocks of its own.
  std::uint8_t list = 0;

  /// A tile's positions along the innermost loop, and along `across`.
  int tile_length() const { return std::max(2 * width, 8); }
  static constexpr int tile_height = 32;

  bool operator==(const Variant&) const = default;
};

inline constexpr const char* kernel_name = "spool_kernel";

/// CUDA source with no #include.
std::string generate_source(const Program& program, const Variant& variant);

/// The cubin of `source` for sm_<architecture>, or PTX if NVRTC does not know that GPU; from the
/// cache on disk, or else from NVRTC. It needs no GPU. `op` names the kernel in the log and in
/// errors.
std::string device_code_of(std::string_view op, const std::string& source, int architecture);

}  // namespace spool::detail::gpu
