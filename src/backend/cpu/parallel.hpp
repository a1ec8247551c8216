#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/quiet_floats.hpp"
#include "backend/cpu/team.hpp"

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::host {

/// How many threads to give `cost`, counted in additions of floats that are in the cache. Each must
/// get several microseconds' worth, which is what waking it and moving data to its core take, and
/// at least one of the `items` that the work comes in.
inline int parts_for(std::int64_t cost, std::int64_t items = INT64_MAX) {
  constexpr std::int64_t per_thread = 24 << 10;
  if (cost < 2 * per_thread) return 1;
  return static_cast<int>(std::min<std::int64_t>({get_num_threads(), cost / per_thread, items}));
}

/// The same, but 1 within a parallel region.
inline int threads_for(std::int64_t cost, std::int64_t items = INT64_MAX) {
  const int parts = parts_for(cost, items);
  return parts == 1 || omp_in_parallel() != 0 ? 1 : parts;
}

/// Where one of `parts` even shares of [0, count) starts.
inline std::int64_t start_of_part(std::int64_t part, int parts, std::int64_t count) {
  return count / parts * part + std::min(part, count % parts);
}

/// Calls `body(part, begin, end)` for each of `parts` even shares of [0, count). It must not throw.
template <class Body>
void parallel_parts(int parts, std::int64_t count, const Body& body) {
  if (parts <= 1) return body(0, std::int64_t{0}, count);
  const auto flushing = QuietFloats::current_flushing();
  // The team always has one size, or OpenMP would stop and start threads between regions. Any size
  // gives the same result.
  const int threads = team().size;
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (int part = 0; part < parts; ++part) {
    const QuietFloats quiet(flushing);
    body(part, start_of_part(part, parts, count), start_of_part(part + 1, parts, count));
  }
}

/// Calls `body(begin, end)` on shares of `count` items, each of which costs `item_cost`.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t item_cost, const Body& body) {
  parallel_parts(threads_for(count * item_cost, count), count,
                 [&](int /*part*/, std::int64_t begin, std::int64_t end) { body(begin, end); });
}

/// Calls `body(outer, column, width)` on strips of at most `strip` neighbouring lanes. There must
/// be at least one lane.
template <class Body>
void parallel_strips(Lanes lanes, std::int64_t strip, std::int64_t element_cost, const Body& body) {
  const std::int64_t strips = ceil_div(lanes.inner, strip);
  parallel_for(lanes.outer * strips, element_cost * lanes.length * std::min(lanes.inner, strip),
               [&](std::int64_t begin, std::int64_t end) {
                 std::int64_t outer = begin / strips, column = begin % strips * strip;
                 for (std::int64_t task = begin; task < end; ++task) {
                   body(outer, column, std::min(strip, lanes.inner - column));
                   if ((column += strip) < lanes.inner) continue;
                   column = 0;
                   ++outer;
                 }
               });
}

}  // namespace spool::detail::host
