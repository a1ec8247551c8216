#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elements.hpp"
#include "core/check.hpp"

#include <cstring>

namespace spool::detail::host {
namespace {

void check_range(const Picks& picks, Lanes lanes) {
  const std::int64_t count = picks.shared ? picks.count : lanes.outer * picks.count * lanes.inner;
  const std::int64_t lowest = picks.labels ? 0 : -lanes.length;
  std::atomic<std::int64_t> first_bad = count;
  parallel_for(count, 2, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t* bad =
        std::find_if(picks.index + begin, picks.index + end,
                     [&](std::int64_t index) { return index < lowest || index >= lanes.length; });
    if (bad != picks.index + end) first_bad = bad - picks.index;
  });
  if (first_bad == count) return;
  const std::int64_t bad = picks.index[first_bad];
  if (picks.labels)
    fail(picks.op, "label ", bad, " is out of range for ", lanes.length, " classes");
  fail(picks.op, "index ", bad, " is out of range for a dimension of size ", lanes.length);
}

std::int64_t wrapped(std::int64_t index, Lanes lanes) {
  return index < 0 ? index + lanes.length : index;
}

template <class T>
void gather_as(const T* in, Lanes lanes, const Picks& picks, T* out) {
  const std::int64_t inner = lanes.inner;
  parallel_for(
      lanes.outer * picks.count, inner + 4, [&, inner](std::int64_t begin, std::int64_t end) {
        const T* source = in + begin / picks.count * lanes.length * inner;
        for (std::int64_t row = begin, k = begin % picks.count; row < end; ++row) {
          T* target = out + row * inner;
          if (picks.shared && inner > 1) {
            std::memcpy(target, source + wrapped(picks.index[k], lanes) * inner, inner * sizeof(T));
          } else {
            const std::int64_t* index = picks.index + (picks.shared ? k : row * inner);
            for (std::int64_t i = 0; i < inner; ++i)
              target[i] = source[wrapped(index[i], lanes) * inner + i];
          }
          if (++k < picks.count) continue;
          k = 0;
          source += lanes.length * inner;
        }
      });
}

// Threads own whole lanes, so repeated indices add up in order, with no atomics.
template <class T>
void scatter_add_as(const T* in, Lanes lanes, const Picks& picks, T* out) {
  const std::int64_t inner = lanes.inner;
  parallel_for(lanes.outer * inner, 2 * picks.count,
               [&, inner](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t outer = begin / inner; outer * inner < end; ++outer) {
                   const std::int64_t from = std::max<std::int64_t>(begin - outer * inner, 0);
                   const std::int64_t to = std::min(end - outer * inner, inner);
                   T* lane = out + outer * lanes.length * inner;
                   for (std::int64_t k = 0; k < picks.count; ++k) {
                     const std::int64_t row = (outer * picks.count + k) * inner;
                     if (picks.shared) {
                       T* target = lane + wrapped(picks.index[k], lanes) * inner;
                       for (std::int64_t i = from; i < to; ++i) target[i] += in[row + i];
                     } else {
                       for (std::int64_t i = from; i < to; ++i)
                         lane[wrapped(picks.index[row + i], lanes) * inner + i] += in[row + i];
                     }
                   }
                 }
               });
}

}  // namespace

void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) {
  check_range(picks, lanes);
  visit_size(in.dtype,
             [&]<class T>(T /*element*/) { gather_as(in.as<T>(), lanes, picks, out.as<T>()); });
}

void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) {
  check_range(picks, lanes);
  if (in.dtype == float32) return scatter_add_as(in.as<float>(), lanes, picks, out.as<float>());
  if (in.dtype == float64) return scatter_add_as(in.as<double>(), lanes, picks, out.as<double>());
  scatter_add_as(in.as<std::uint64_t>(), lanes, picks, out.as<std::uint64_t>());
}

}  // namespace spool::detail::host
