#pragma once

#include <spool/detail/export.hpp>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace spool {

/// Where a tensor's elements live: the CPU or one CUDA GPU.
class SPOOL_API Device {
 public:
  /// The CPU.
  constexpr Device() = default;
  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  /// Whether this is the CPU.
  constexpr bool is_cpu() const { return !is_cuda_; }
  /// Whether this is a GPU.
  constexpr bool is_cuda() const { return is_cuda_; }
  /// The GPU's number; 0 for the CPU.
  constexpr int index() const { return index_; }
  constexpr bool operator==(const Device&) const = default;

 private:
  friend Device cuda(int index);
  bool is_cuda_ = false;
  std::uint8_t index_ = 0;
};

/// The CPU.
inline constexpr Device cpu{};
/// Names a GPU. Its first use throws, saying why, if there is no such GPU.
SPOOL_API Device cuda(int index = 0);
/// Whether this build has the CUDA back end and the machine a GPU for it.
SPOOL_API bool cuda_available();
/// The first GPU if there is one, else the CPU.
SPOOL_API Device best_device();

/// "cpu" or "cuda:N".
SPOOL_API std::string to_string(Device device);
/// Prints the device's name.
SPOOL_API std::ostream& operator<<(std::ostream& out, Device device);

/// Finishes the device's deferred and queued work, and throws any error that its kernels reported.
SPOOL_API void synchronize(Device device);
/// Sets how many threads CPU kernels may use, for the whole process.
SPOOL_API void set_num_threads(int count);
/// How many threads CPU kernels may use.
SPOOL_API int get_num_threads();
/// Sets, for the whole process, whether large ops may be put off and then run as one kernel. They
/// may unless SPOOL_AUTO_FUSION is 0. Results are the same either way.
SPOOL_API void set_auto_fusion(bool enabled);
/// Sets, for the whole process, whether a GPU may round the float32 factors of matrix products,
/// convolutions and attention to 11 binary digits, and so use its tensor cores. At first it may
/// not.
SPOOL_API void set_allow_tf32(bool allowed);

/// A device's tensor memory, in bytes.
struct MemoryStats {
  std::int64_t live_bytes = 0;    ///< Held by tensors and the tape now.
  std::int64_t peak_bytes = 0;    ///< The most that `live_bytes` has been.
  std::int64_t cached_bytes = 0;  ///< Free, and kept for reuse.
};

/// Reads a device's memory counters.
SPOOL_API MemoryStats memory_stats(Device device = cpu);
/// Lowers `peak_bytes` to the present `live_bytes`.
SPOOL_API void reset_peak_memory_stats(Device device = cpu);
/// Returns a device's cached memory to the system.
SPOOL_API void empty_cache(Device device = cpu);

}  // namespace spool
