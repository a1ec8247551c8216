#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

/// Thread-local data that the hot path reads without a call into the dynamic linker.
#ifdef __CUDACC__  // nvcc does not know the attribute.
#define SPOOL_THREAD_LOCAL constinit thread_local
#else
#define SPOOL_THREAD_LOCAL [[gnu::tls_model("initial-exec")]] constinit thread_local
#endif

namespace spool::detail {

/// Per-thread lists of freed small objects. A taped op makes and drops several, and malloc's own
/// thread cache holds only seven of a size.
class Pool {
 public:
  static void* allocate(std::size_t bytes) {
    if (bytes > largest) return allocate_new(bytes);
    List& list = lists[(bytes - 1) / grain];
    if (list.head == nullptr) return allocate_new((bytes + grain - 1) / grain * grain);
    Link* block = list.head;
    list.head = block->next;
    ++list.room;
    return block;
  }

  static void release(void* block, std::size_t bytes) noexcept {
    if (bytes > largest) return std::free(block);
    List& list = lists[(bytes - 1) / grain];
    if (list.room == 0) return std::free(block);
    list.head = new (block) Link{list.head};
    --list.room;
  }

 private:
  static constexpr std::size_t grain = 64;
  static constexpr std::size_t largest = 1024;

  struct Link {
    Link* next;
  };
  struct List {
    Link* head;
    std::size_t room;  ///< Zero before the thread's first allocation, and once it is exiting.
  };
  struct Owner;

  static void* allocate_new(std::size_t bytes);

  SPOOL_THREAD_LOCAL static inline std::array<List, largest / grain> lists{};
};

template <class T>
struct PoolAllocator {
  using value_type = T;
  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>& /*other*/) {}
  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(Pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { Pool::release(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const PoolAllocator&) const = default;
};

/// For the short lists that the hot path builds.
template <class T>
using Vector = std::vector<T, PoolAllocator<T>>;

}  // namespace spool::detail
