#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace testing {

/// Makes allocations fail, for a scope. The linker sends it those of the library and the tests, but
/// not those that other libraries make for themselves.
class FailingAllocations {
 public:
  enum class Mode {
    once,          ///< One call of any kind fails.
    from_then_on,  ///< So does every later one.
    tensor_memory  ///< As `from_then_on`, but operator new neither fails nor counts.
  };

  /// The first `successes` calls go through.
  FailingAllocations(std::size_t successes, Mode mode);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();

  /// @name About the latest scope
  /// @{
  static bool any_failed();
  /// Calls from inside an OpenMP region, which an exception cannot leave.
  static std::size_t in_parallel_regions();
  /// The place in the code and the size of each call, hashed, up to the first that failed.
  static std::span<const std::uintptr_t> calls();
  /// @}
};

}  // namespace testing
