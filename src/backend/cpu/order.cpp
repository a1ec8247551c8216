// Kernels that compare the elements of a lane: the position of an extreme, and sorting.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elements.hpp"
#include "core/dtype.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <limits>

namespace spool::detail::host {
namespace {

/// Whether `value` replaces `best`, which is not NaN.
template <Fold fold, class T>
bool beats(T value, T best) {
  return !(fold == Fold::max ? value <= best : value >= best);
}

template <class T>
auto comparable(T value) {
  return prelude::cast<std::conditional_t<std::is_class_v<T>, float, T>>(value);
}

template <Fold fold, class T>
std::int64_t extreme_of_row(const T* row, std::int64_t length) {
  std::int64_t position = 0;
  auto best = comparable(row[0]);
  for (std::int64_t k = 0; k < length; ++k) {
    if (!beats<fold>(comparable(row[k]), best)) [[likely]]
      continue;
    best = comparable(row[position = k]);
    if (prelude::is_nan(best)) break;
  }
  return position;
}

constexpr std::int64_t block = 128;

template <Fold fold, class T>
void extremes_of_columns(const T* in, Lanes lanes, std::int64_t width, std::int64_t* positions) {
  std::array<decltype(comparable(*in)), block> best;
  for (std::int64_t i = 0; i < width; ++i) best[i] = comparable(in[i]);
  std::fill_n(positions, width, 0);
  for (std::int64_t k = 1; k < lanes.length; ++k) {
    in += lanes.inner;
    for (std::int64_t i = 0; i < width; ++i) {
      if (!beats<fold>(comparable(in[i]), best[i]) || prelude::is_nan(best[i])) [[likely]]
        continue;
      best[i] = comparable(in[i]);
      positions[i] = k;
    }
  }
}

template <Fold fold, class T>
void find_extremes(const task::FindExtreme& task) {
  const Lanes lanes = task.lanes;
  auto* const out = task.out.as<std::int64_t>();
  parallel_strips(
      lanes, block, 4, [&](std::int64_t outer, std::int64_t column, std::int64_t width) {
        const T* source = task.in.as<T>() + outer * lanes.length * lanes.inner + column;
        if (lanes.inner == 1) {
          out[outer] = extreme_of_row<fold>(source, lanes.length);
        } else {
          extremes_of_columns<fold>(source, lanes, width, out + outer * lanes.inner + column);
        }
      });
}

/// Sorts keys with their positions as the low digits. So no two are equal, and any sort is stable.
template <class T, class Entry>
class RowSorter {
  using Key = decltype(sort_key(T()));

 public:
  RowSorter(std::int64_t length, std::int64_t count, bool descending)
      : length_(length),
        count_(count),
        flip_(descending ? ~Key{0} : 0),
        entries_(std::min(length, 2 * count + 32)) {}

  void operator()(const T* row, std::int64_t* out) {
    const bool wants_few = count_ <= 16 && count_ * 4 <= length_;
    if (!wants_few && length_ <= short_row) return rank(row, out);
    wants_few ? insert_best(row) : sort_best(row);
    for (std::int64_t k = 0; k < count_; ++k) out[k] = position_in(entries_[k]);
  }

 private:
  /// Up to here, comparing every pair costs less than one call of Highway's sort.
  static constexpr std::int64_t short_row = 32;

  /// An element's place is the number of those that go before it. Counting takes no branch.
  void rank(const T* row, std::int64_t* out) const {
    std::array<Key, short_row> keys;
    std::array<std::int64_t, short_row> places;
    for (std::int64_t k = 0; k < length_; ++k) {
      const Key own = keys[k] = key(row[k]);
      std::int64_t place = 0;
#pragma GCC unroll 1
      for (std::int64_t earlier = 0; earlier < k; ++earlier) {
        const bool precedes = keys[earlier] <= own;
        place += precedes;
        places[earlier] += !precedes;
      }
      places[k] = place;
    }
    for (std::int64_t k = 0; k < length_; ++k) {
      if (places[k] < count_) out[places[k]] = k;
    }
  }

  /// For a few of many.
  void insert_best(const T* row) {
    Key bar = 0;
    for (std::int64_t k = 0; k < length_; ++k) {
      const Key own = key(row[k]);
      if (own >= bar && k >= count_) [[likely]]
        continue;
      Entry* slot = &entries_[std::min(k, count_ - 1)];
      for (; slot != entries_.data() && own < key_in(slot[-1]); --slot) *slot = slot[-1];
      *slot = entry(row, k);
      bar = key_in(entries_[count_ - 1]);
    }
  }

  void sort_best(const T* row) {
    const auto capacity = std::ssize(entries_);
    std::int64_t size = 0;
    for (; size < capacity; ++size) entries_[size] = entry(row, size);
    // Once the list is full, only what beats the last of its best `count` can matter.
    for (std::int64_t k = size; k < length_;) {
      sort(std::exchange(size, count_));
      for (const Key bar = key_in(entries_[count_ - 1]); k < length_; ++k) {
        if (key(row[k]) >= bar) [[likely]]
          continue;
        if (size == capacity) break;
        entries_[size++] = entry(row, k);
      }
    }
    sort(size);
  }

  Key key(T value) const { return sort_key(value) ^ flip_; }
  Entry entry(const T* row, std::uint64_t k) const {
    if constexpr (std::is_integral_v<Entry>) {
      return std::uint64_t{key(row[k])} << 32 | k;
    } else {
      return {.lo = k, .hi = key(row[k])};
    }
  }
  static Key key_in(std::uint64_t entry) { return entry >> 32; }
  static Key key_in(const hwy::uint128_t& entry) { return entry.hi; }
  static std::int64_t position_in(std::uint64_t entry) { return static_cast<std::uint32_t>(entry); }
  static std::int64_t position_in(const hwy::uint128_t& entry) { return entry.lo; }
  void sort(std::int64_t size) { sorter_(entries_.data(), size, hwy::SortAscending()); }

  std::int64_t length_;
  std::int64_t count_;
  Key flip_;
  Vector<Entry> entries_;
  hwy::Sorter sorter_;
};

template <class T, class Entry>
void sort_rows(const task::Sort& task) {
  const View &in = task.in, &out = task.out;
  const std::int64_t length = in.shape[1], count = out.shape[1];
  const int parts = threads_for(8 * in.numel, in.shape[0]);
  std::vector<RowSorter<T, Entry>> sorters;
  sorters.reserve(parts);
  for (int part = 0; part < parts; ++part) sorters.emplace_back(length, count, task.descending);
  parallel_parts(parts, in.shape[0], [&](int part, std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row)
      sorters[part](in.as<T>() + row * length, out.as<std::int64_t>() + row * count);
  });
}

}  // namespace

void run(const task::FindOutlier& task) {
  const View in = as_real(task.in);
  visit_dtype<int64, float64>(in.dtype, [&]<DType dtype, class T>(DTypeTag<dtype, T>) {
    if constexpr (!is_narrow(dtype)) {
      const T least = task.least.to<T>();
      const T most = std::min(task.most.to<T>(), std::numeric_limits<T>::max());
      const auto is_inside = [=](T value) {
        if constexpr (dtype != int64) value = std::abs(value);
        return int{value >= least} & int{value <= most};
      };
      const std::span values(in.as<T>(), in.numel);
      int all_inside = 1;  // No early exit, so that the loop runs in vectors.
      for (const T value : values) all_inside &= is_inside(value);
      if (all_inside == 0) task.outlier = *std::ranges::find_if_not(values, is_inside);
    }
  });
}

void run(const task::FindExtreme& task) {
  visit_dtype<boolean, float64>(task.in.dtype, [&]<DType dtype, class T>(DTypeTag<dtype, T>) {
    (task.fold == Fold::max ? find_extremes<Fold::max, T> : find_extremes<Fold::min, T>)(task);
  });
}

void run(const task::Sort& task) {
  visit_dtype<boolean, float64>(task.in.dtype, [&]<DType dtype, class T>(DTypeTag<dtype, T>) {
    if constexpr (sizeof(T) <= 4) {
      if (task.in.shape[1] <= std::numeric_limits<std::uint32_t>::max())
        return sort_rows<T, std::uint64_t>(task);
    }
    sort_rows<T, hwy::uint128_t>(task);
  });
}

}  // namespace spool::detail::host
