#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elements.hpp"
#include "core/check.hpp"

#include <atomic>
#include <cstring>

namespace spool::detail::host {
namespace {

/// Turns indices into positions in a lane. One that is out of range is noted, and gives position 0.
class Locator {
 public:
  Locator(const Picks& picks, Lanes lanes, std::atomic<const std::int64_t*>& bad)
      : length_(lanes.length), wrap_(picks.labels ? 0 : lanes.length), bad_(&bad) {}

  std::int64_t operator()(const std::int64_t& index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(length_)) [[likely]]
      return index;
    if (index < 0 && index >= -wrap_) return index + length_;
    bad_->store(&index, std::memory_order_relaxed);
    return 0;
  }

 private:
  std::int64_t length_;
  std::int64_t wrap_;
  std::atomic<const std::int64_t*>* bad_;
};

/// Runs `kernel` with a Locator, and throws if that met an index out of range.
template <class Kernel>
void with_locator(const Picks& picks, Lanes lanes, const Kernel& kernel) {
  std::atomic<const std::int64_t*> bad = lanes.length == 0 ? picks.index : nullptr;
  if (bad == nullptr) kernel(Locator(picks, lanes, bad));
  if (bad == nullptr) return;
  if (picks.labels)
    fail(picks.op, "label ", *bad, " is out of range for ", lanes.length, " classes");
  fail(picks.op, "index ", *bad, " is out of range for a dimension of size ", lanes.length);
}

/// Gathers `count` rows of `inner` elements from one block of lanes.
template <class T>
void gather_rows(const T* in, const std::int64_t* index, bool shared, std::int64_t count,
                 std::int64_t inner, Locator locate, T* out) {
  if (inner == 1) {
    for (std::int64_t k = 0; k < count; ++k) out[k] = in[locate(index[k])];
    return;
  }
  for (std::int64_t k = 0; k < count; ++k, out += inner) {
    if (shared) {
      std::memcpy(out, in + locate(index[k]) * inner, inner * sizeof(T));
    } else {
      for (std::int64_t i = 0; i < inner; ++i)
        out[i] = in[locate(index[k * inner + i]) * inner + i];
    }
  }
}

template <class T>
void gather_as(const T* in, Lanes lanes, const Picks& picks, Locator locate, T* out) {
  const std::int64_t inner = lanes.inner;
  parallel_for(lanes.outer * picks.count, inner + 4, [&](std::int64_t row, std::int64_t end) {
    if (row == end) return;
    for (std::int64_t outer = row / picks.count, k = row % picks.count; row < end; ++outer, k = 0) {
      const std::int64_t count = std::min(picks.count - k, end - row);
      gather_rows(in + outer * lanes.length * inner, picks.index + (picks.shared ? k : row * inner),
                  picks.shared, count, inner, locate, out + row * inner);
      row += count;
    }
  });
}

/// Adds `count` rows of `width` elements, `inner` apart, into one block of lanes.
template <class T>
void scatter_rows(const T* in, const std::int64_t* index, bool shared, std::int64_t count,
                  std::int64_t inner, std::int64_t width, Locator locate, T* out) {
  if (inner == 1) {
    for (std::int64_t k = 0; k < count; ++k) out[locate(index[k])] += in[k];
    return;
  }
  for (std::int64_t k = 0; k < count; ++k, in += inner) {
    if (shared) {
      T* target = out + locate(index[k]) * inner;
      for (std::int64_t i = 0; i < width; ++i) target[i] += in[i];
    } else {
      for (std::int64_t i = 0; i < width; ++i)
        out[locate(index[k * inner + i]) * inner + i] += in[i];
    }
  }
}

// Threads own whole lanes, so repeated indices add up in order, with no atomics.
template <class T>
void scatter_add_as(const View& in, Lanes lanes, const Picks& picks, Locator locate,
                    const View& out) {
  const std::int64_t inner = lanes.inner;
  const std::int64_t strip = ceil_div(ceil_div(inner, get_num_threads()), 16) * 16;
  parallel_strips({lanes.outer, picks.count, inner}, strip, 4,
                  [&](std::int64_t outer, std::int64_t column, std::int64_t width) {
                    const std::int64_t start = outer * picks.count * inner + column;
                    scatter_rows(in.as<T>() + start, picks.index + (picks.shared ? 0 : start),
                                 picks.shared, picks.count, inner, width, locate,
                                 out.as<T>() + outer * lanes.length * inner + column);
                  });
}

}  // namespace

void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) {
  with_locator(picks, lanes, [&](Locator locate) {
    visit_size(in.dtype, [&]<class T>(T /*element*/) {
      gather_as(in.as<T>(), lanes, picks, locate, out.as<T>());
    });
  });
}

void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) {
  with_locator(picks, lanes, [&](Locator locate) {
    if (in.dtype == float32) return scatter_add_as<float>(in, lanes, picks, locate, out);
    if (in.dtype == float64) return scatter_add_as<double>(in, lanes, picks, locate, out);
    scatter_add_as<std::uint64_t>(in, lanes, picks, locate, out);
  });
}

}  // namespace spool::detail::host
