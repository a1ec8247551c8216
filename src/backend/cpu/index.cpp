#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elements.hpp"
#include "core/check.hpp"
#include "core/dtype.hpp"

#include <atomic>
#include <cstring>
#include <unordered_map>
#include <vector>

namespace spool::detail::host {
namespace {

/// Turns indices into positions in a lane. One that is out of range is noted, and gives position 0.
class Locator {
 public:
  Locator(const Picks& picks, Lanes lanes, std::atomic<const std::int64_t*>& bad)
      : length_(lanes.length), wrap_(picks.labels ? 0 : lanes.length), bad_(&bad) {}

  [[gnu::always_inline]] std::int64_t operator()(const std::int64_t& index) const {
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
  std::atomic<const std::int64_t*> bad =
      lanes.length == 0 ? picks.index.as<std::int64_t>() : nullptr;
  if (bad == nullptr) kernel(Locator(picks, lanes, bad));
  if (bad == nullptr) return;
  if (picks.labels)
    fail(picks.op, "label ", *bad, " is out of range for ", lanes.length, " classes");
  fail(picks.op, "index ", *bad, " is out of range for a dimension of size ", lanes.length);
}

/// Sparse picks each wait for a cache line of their own.
std::int64_t cost_of_pick(Lanes lanes, const Picks& picks) {
  return lanes.length / 16 >= picks.count ? 32 : 4;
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
  const std::int64_t inner = lanes.inner, *index = picks.index.as<std::int64_t>();
  const std::int64_t cost = inner + cost_of_pick(lanes, picks);
  parallel_for(lanes.outer * picks.count, cost, [&](std::int64_t row, std::int64_t end) {
    for (std::int64_t outer = row / picks.count, k = row % picks.count; row < end; ++outer, k = 0) {
      const std::int64_t count = std::min(picks.count - k, end - row);
      gather_rows(in + outer * lanes.length * inner, index + (picks.shared ? k : row * inner),
                  picks.shared, count, inner, locate, out + row * inner);
      row += count;
    }
  });
}

/// Combines `count` rows of `width` elements, `inner` apart, with one block of lanes.
template <auto combine, class T>
void scatter_rows(const T* in, const std::int64_t* index, bool shared, std::int64_t count,
                  std::int64_t inner, std::int64_t width, Locator locate, T* out) {
  const auto meet = [](T& target, T value) { target = combine(target, value); };
  if (inner == 1) {
    for (std::int64_t k = 0; k < count; ++k) meet(out[locate(index[k])], in[k]);
    return;
  }
  for (std::int64_t k = 0; k < count; ++k, in += inner) {
    if (shared) {
      T* target = out + locate(index[k]) * inner;
      for (std::int64_t i = 0; i < width; ++i) meet(target[i], in[i]);
    } else {
      for (std::int64_t i = 0; i < width; ++i)
        meet(out[locate(index[k * inner + i]) * inner + i], in[i]);
    }
  }
}

/// Whether no one of `parts` even shares of the target's rows gets far more than its due.
bool spreads_evenly(const task::Scatter& task, Locator locate, int parts) {
  const std::int64_t share = ceil_div(task.lanes.length, parts), count = task.picks.count;
  const std::int64_t step = ceil_div(count, 1024);
  std::vector<std::int64_t> picked(parts);
  for (std::int64_t k = 0; k < count; k += step)
    picked[locate(task.picks.index.as<std::int64_t>()[k]) / share] += step;
  return std::ranges::max(picked) <= count / parts * 4 / 3;
}

/// Each thread owns a run of the target's rows, as it did when they were filled, and skips the
/// picks of the others. False, with nothing written, where strips of columns serve better.
template <class T, auto combine>
bool scatter_by_rows(const task::Scatter& task, Locator locate) {
  const std::int64_t inner = task.lanes.inner, *index = task.picks.index.as<std::int64_t>();
  if (!task.picks.shared || task.lanes.outer != 1 || inner < 64) return false;
  const int parts = threads_for(4 * task.in.numel, task.lanes.length);
  if (parts == 1 || !spreads_evenly(task, locate, parts)) return false;
  parallel_parts(parts, task.lanes.length, [&](int /*part*/, std::int64_t begin, std::int64_t end) {
    for (std::int64_t k = 0; k < task.picks.count; ++k) {
      const std::int64_t row = locate(index[k]);
      if (row < begin || row >= end) continue;
      const T* const in = task.in.as<T>() + k * inner;
      T* const out = task.out.as<T>() + row * inner;
      for (std::int64_t i = 0; i < inner; ++i) out[i] = combine(out[i], in[i]);
    }
  });
  return true;
}

// One thread owns each element of the target, so repeated indices meet in order, with no atomics.
template <class T, auto combine>
void scatter_as(const task::Scatter& task, Locator locate) {
  if (scatter_by_rows<T, combine>(task, locate)) return;
  const Lanes lanes = task.lanes;
  const Picks& picks = task.picks;
  const std::int64_t inner = lanes.inner, *index = picks.index.as<std::int64_t>();
  const std::int64_t strip = ceil_div(ceil_div(inner, get_num_threads()), 16) * 16;
  parallel_strips({lanes.outer, picks.count, inner}, strip,
                  picks.shared && inner > 1 ? 4 : cost_of_pick(lanes, picks),
                  [&](std::int64_t outer, std::int64_t column, std::int64_t width) {
                    const std::int64_t start = outer * picks.count * inner + column;
                    scatter_rows<combine>(task.in.as<T>() + start,
                                          index + (picks.shared ? 0 : start), picks.shared,
                                          picks.count, inner, width, locate,
                                          task.out.as<T>() + outer * lanes.length * inner + column);
                  });
}

template <class T>
T later(T /*earlier*/, T value) {
  return value;
}

template <class T>
void scatter_folding(const task::Scatter& task, Locator locate) {
  switch (*task.fold) {
    case Fold::sum: return scatter_as<T, prelude::add<T>>(task, locate);
    case Fold::max: return scatter_as<T, prelude::max<T>>(task, locate);
    case Fold::min: return scatter_as<T, prelude::min<T>>(task, locate);
    case Fold::prod: return scatter_as<T, prelude::mul<T>>(task, locate);
  }
}

/// For a dtype whose sums are wider than its elements. It keeps a sum for each element that it
/// meets.
template <class T, class Sum>
void scatter_add_widely(const task::Scatter& task, Locator locate) {
  const auto& [in, lanes, picks, result] = static_cast<const task::Gather&>(task);
  T* const out = result.as<T>();
  std::unordered_map<std::int64_t, Sum> sums;
  for (std::int64_t i = 0; i < in.numel; ++i) {
    const std::int64_t row = i / lanes.inner;
    const std::int64_t at =
        locate(picks.index.as<std::int64_t>()[picks.shared ? row % picks.count : i]);
    const std::int64_t target =
        (row / picks.count * lanes.length + at) * lanes.inner + i % lanes.inner;
    Sum& sum = sums.try_emplace(target, prelude::cast<Sum>(out[target])).first->second;
    sum = prelude::add(sum, prelude::cast<Sum>(in.as<T>()[i]));
  }
  for (const auto& [target, sum] : sums) out[target] = prelude::cast<T>(sum);
}

}  // namespace

void run(const task::Gather& task) {
  with_locator(task.picks, task.lanes, [&](Locator locate) {
    visit_size(task.in.dtype, [&]<class T>(T /*element*/) {
      gather_as(task.in.as<T>(), task.lanes, task.picks, locate, task.out.as<T>());
    });
  });
}

void run(const task::Scatter& task) {
  with_locator(task.picks, task.lanes, [&](Locator locate) {
    if (!task.fold)
      return visit_size(task.in.dtype,
                        [&]<class T>(T /*element*/) { scatter_as<T, later<T>>(task, locate); });
    visit_dtype<boolean, float64>(task.in.dtype, [&]<DType dtype, class T>(DTypeTag<dtype, T>) {
      if constexpr (dtype == sum_type(dtype)) {
        scatter_folding<T>(task, locate);
      } else {
        scatter_add_widely<T, ElementOf<sum_type(dtype)>>(task, locate);
      }
    });
  });
}

void run(const task::Search& task) {
  const std::int64_t length = task.sorted.shape[1], columns = task.values.shape[1];
  const std::int64_t row_stride = task.sorted.shape[0] == 1 ? 0 : length;
  const auto search = [&]<class T>(const T* sorted, const T* values) {
    parallel_for(task.values.numel, 64, [&](std::int64_t i, std::int64_t end) {
      for (std::int64_t row = i / columns; i < end; ++row) {
        for (const std::int64_t stop = std::min(end, (row + 1) * columns); i < stop; ++i)
          task.out.as<std::int64_t>()[i] =
              count_before(sorted + row * row_stride, length, values[i], task.counts_equals);
      }
    });
  };
  const auto as = [&]<class T>(T /*element*/) {
    search(task.sorted.as<const T>(), task.values.as<const T>());
  };
  task.values.dtype == float32   ? as(0.0F)
  : task.values.dtype == float64 ? as(0.0)
                                 : as(std::int64_t{0});
}

}  // namespace spool::detail::host
