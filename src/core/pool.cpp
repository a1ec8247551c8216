#include "core/pool.hpp"

#include "core/check.hpp"

#include <utility>

namespace spool::detail {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t blocks_per_list = 0;  // Reuse would hide a use after free.
#else
constexpr std::size_t blocks_per_list = 2048;
#endif

}  // namespace

struct Pool::Owner {
  Owner() {
    for (List& list : lists) list.room = blocks_per_list;
  }
  ~Owner() {
    for (List& list : lists) {
      list.room = 0;
      while (list.head != nullptr) std::free(std::exchange(list.head, list.head->next));
    }
  }
};

void* Pool::allocate_new(std::size_t bytes) {
  static thread_local const Owner owner;
  void* block = std::malloc(bytes);
  if (block == nullptr) fail("allocate", "out of host memory");
  return block;
}

}  // namespace spool::detail
