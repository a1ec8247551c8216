#include "core/allocator.hpp"

#include "core/check.hpp"

#include <algorithm>
#include <bit>

namespace spool::detail {

std::size_t Allocator::size_class(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 256);
  return (bytes + step - 1) / step * step;
}

std::int64_t Allocator::room_beside(std::size_t size) const {
  const auto request = static_cast<std::int64_t>(std::min<std::size_t>(size, INT64_MAX / 4));
  return footprint_for(std::max(most_needed_.load(), live_bytes() + request)) - request;
}

void Allocator::throw_out_of_memory(std::size_t bytes) const {
  fail("allocate", "out of memory on ", device_, ": asked for ", bytes, " bytes, with ",
       live_bytes(), " in use");
}

}  // namespace spool::detail
