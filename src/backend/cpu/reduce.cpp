#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/elements.hpp"

#include <cstring>

namespace spool::detail::host {
namespace {

/// The most elements that are converted at once.
constexpr std::int64_t chunk = 4096;
/// The most columns that are folded at once.
constexpr std::int64_t strip = 1024;

/// From this many bytes on, a thread's share of the input is taken not to be in its caches.
constexpr std::int64_t in_main_memory = 4 << 20;

template <std::int64_t Count>
struct alignas(64) Buffer {
  std::array<std::byte, Count * 8> bytes;
  std::byte* data() { return bytes.data(); }
};

/// Pairwise folds, so that the rounding error of a sum grows with the logarithm of its length.
class Folder {
 public:
  Folder(Fold fold, DType from, DType to)
      : fold_(fold),
        to_(to),
        in_size_(element_size(from)),
        out_size_(element_size(to)),
        convert_(from == to ? nullptr : loops().cast[from][to]),
        fold_rows_(loops().fold_rows[fold][to]),
        fold_two_(loops().primitive[primitive_of(fold)][to]),
        fold_four_(loops().fold_four[fold][to]) {}

  /// Folds each of `rows` packed rows of `length` elements.
  void rows(std::byte* out, const std::byte* in, std::int64_t rows, std::int64_t length) const {
    if (length > longest_run_) {
      for (std::int64_t r = 0; r < rows; ++r)
        long_row(out + r * out_size_, in + r * length * in_size_, length);
      return;
    }
    Buffer<chunk> buffer;
    for (std::int64_t r = 0, step = chunk / length; r < rows; r += step) {
      const std::int64_t count = std::min(step, rows - r);
      fold_rows_(out + r * out_size_,
                 converted(buffer.data(), in + r * length * in_size_, count * length), count,
                 length);
    }
  }

  /// Folds `rows` rows, `stride` elements apart, into one row of `width`, which is at most `strip`.
  void columns(std::byte* out, const std::byte* in, std::int64_t rows, std::int64_t width,
               std::int64_t stride) const {
    if (width == 1 && stride == 1) return this->rows(out, in, 1, rows);
    const std::int64_t group = 256 / width;
    if (stride == width && group >= 4 && rows >= 4 * group)
      return narrow_columns(out, in, rows, width, group);
    const std::int64_t third = rows / 3;
    // Main memory serves three distant streams faster than one.
    const bool distant = rows * width * in_size_ >= in_main_memory;
    if (third != 0)
      triples(out, in, third, width, (distant ? 1 : 3) * stride, (distant ? third : 1) * stride);
    Buffer<strip> buffer;
    for (std::int64_t r = 3 * third; r < rows; ++r) {
      const std::byte* row = converted(buffer.data(), in + r * stride * in_size_, width);
      if (r == 0) {
        std::memcpy(out, row, width * out_size_);
      } else {
        merge(out, row, width);
      }
    }
  }

  void merge(std::byte* out, const std::byte* other, std::int64_t n) const {
    fold_two_(out, out, other, nullptr, nullptr, n);
  }

 private:
  const std::byte* converted(std::byte* buffer, const std::byte* in, std::int64_t n) const {
    if (convert_ == nullptr) return in;
    convert_(buffer, in, nullptr, nullptr, nullptr, n);
    return buffer;
  }

  /// Folds a range by halves, down to pieces of at most `piece` for `leaf(out, start, count)`.
  template <class Leaf>
  void pairwise(std::byte* out, std::int64_t start, std::int64_t length, std::int64_t piece,
                const Leaf& leaf) const {
    if (length <= piece) return leaf(out, start, length);
    const std::int64_t half = ceil_div(length / 2, piece) * piece;
    alignas(8) std::array<std::byte, 8> second{};
    pairwise(out, start, half, piece, leaf);
    pairwise(second.data(), start + half, length - half, piece, leaf);
    merge(out, second.data(), 1);
  }

  void long_row(std::byte* out, const std::byte* in, std::int64_t length) const {
    if (convert_ != nullptr || length * in_size_ < in_main_memory) {
      return pairwise(out, 0, length, longest_run_,
                      [&](std::byte* result, std::int64_t start, std::int64_t count) {
                        rows(result, in + start * in_size_, 1, count);
                      });
    }
    // Main memory serves four distant streams faster than one.
    const std::int64_t quarter = length / 256 * 64;
    Buffer<strip> buffer;
    pairwise(out, 0, quarter, std::min(strip, longest_run_),
             [&](std::byte* result, std::int64_t start, std::int64_t count) {
               const auto part = [&](std::int64_t k) {
                 return in + (k * quarter + start) * in_size_;
               };
               fold_four_(buffer.data(), part(0), part(1), part(2), part(3), count);
               fold_rows_(result, buffer.data(), 1, count);
             });
    if (length == 4 * quarter) return;
    fold_rows_(buffer.data(), in + 4 * quarter * in_size_, 1, length - 4 * quarter);
    merge(out, buffer.data(), 1);
  }

  /// Sees `group` short rows as one, to fill the vectors.
  [[gnu::noinline]] void narrow_columns(std::byte* out, const std::byte* in, std::int64_t rows,
                                        std::int64_t width, std::int64_t group) const {
    Buffer<strip> wide;
    const std::int64_t rest = rows % group;
    columns(wide.data(), in, rows / group, group * width, group * width);
    Folder(fold_, to_, to_).columns(out, wide.data(), group, width, width);
    if (rest == 0) return;
    columns(wide.data(), in + (rows - rest) * width * in_size_, rest, width, width);
    merge(out, wide.data(), width);
  }

  /// Folds `count` triples of rows. Triples start `step` elements apart, and their rows `gap`.
  void triples(std::byte* out, const std::byte* in, std::int64_t count, std::int64_t width,
               std::int64_t step, std::int64_t gap) const {
    if (count <= 16) return few_triples(out, in, count, width, step, gap);
    Buffer<strip> second;
    triples(out, in, count / 2, width, step, gap);
    triples(second.data(), in + count / 2 * step * in_size_, count - count / 2, width, step, gap);
    merge(out, second.data(), width);
  }

  [[gnu::noinline]] void few_triples(std::byte* out, const std::byte* in, std::int64_t count,
                                     std::int64_t width, std::int64_t step,
                                     std::int64_t gap) const {
    std::array<Buffer<strip>, 3> buffers;
    const auto row = [&](std::int64_t k) {
      return converted(buffers[k].data(), in + k * gap * in_size_, width);
    };
    fold_two_(out, row(0), row(1), nullptr, nullptr, width);
    merge(out, row(2), width);
    while (--count != 0) {
      in += step * in_size_;
      fold_four_(out, out, row(0), row(1), row(2), width);
    }
  }

  Fold fold_;
  DType to_;
  std::int64_t in_size_;
  std::int64_t out_size_;
  Loop convert_;
  RowFold fold_rows_;
  Loop fold_two_;
  Loop fold_four_;
  /// What is folded with no pairwise split: 128 steps of each lane of four vectors of floats.
  std::int64_t longest_run_ = std::min(chunk, 128 * loops().vector_bytes);
};

}  // namespace

void run(const task::FoldLanes& task) {
  const View &in = task.in, &out = task.out;
  const Lanes lanes = task.lanes;
  const Folder folder(task.fold, in.dtype, out.dtype);
  const std::int64_t in_size = element_size(in.dtype);
  const std::int64_t out_size = element_size(out.dtype);
  const std::int64_t strips = ceil_div(lanes.inner, strip);
  const std::int64_t blocks = lanes.outer * strips;
  const int threads = parts_for(in.numel / 2);

  // Folds rows [from, to) of the lanes of some blocks.
  const auto fold_rows = [&](std::byte* result, std::int64_t begin, std::int64_t end,
                             std::int64_t from, std::int64_t to) {
    if (lanes.inner == 1 && to - from == lanes.length) {
      return folder.rows(result + begin * out_size, in.data + begin * lanes.length * in_size,
                         end - begin, lanes.length);
    }
    for (std::int64_t block = begin; block < end; ++block) {
      const std::int64_t outer = block / strips;
      const std::int64_t column = block % strips * strip;
      folder.columns(result + (outer * lanes.inner + column) * out_size,
                     in.data + ((outer * lanes.length + from) * lanes.inner + column) * in_size,
                     to - from, std::min(strip, lanes.inner - column), lanes.inner);
    }
  };

  if (threads == 1 || blocks >= 4 * threads || lanes.length < threads) {
    return parallel_parts(threads, blocks, [&](int /*part*/, std::int64_t begin, std::int64_t end) {
      fold_rows(out.data, begin, end, 0, lanes.length);
    });
  }
  // Too few lanes to share out: each thread takes a part of every lane.
  Vector<std::byte> partials(out.bytes() * (threads - 1));
  parallel_parts(threads, lanes.length, [&](int part, std::int64_t from, std::int64_t to) {
    fold_rows(part == 0 ? out.data : &partials[out.bytes() * (part - 1)], 0, blocks, from, to);
  });
  for (int part = 1; part < threads; ++part)
    folder.merge(out.data, &partials[out.bytes() * (part - 1)], out.numel);
}

void run(const task::FoldSegments& task) {
  const View& in = task.in;
  const std::int64_t* starts = task.offsets.as<std::int64_t>();
  const std::int64_t* last = starts + task.offsets.numel - 1;
  if (*starts != 0 || *last != in.shape[0] || !std::is_sorted(starts, last + 1))
    throw_fault("segments of " + std::to_string(in.shape[0]) + " rows", prelude::bad_offsets);
  const Folder folder(task.fold, in.dtype, in.dtype);
  const std::int64_t size = element_size(in.dtype);
  const std::int64_t inner = in.shape[1];
  // A thread takes the segments that start in its share of the rows.
  parallel_for(in.shape[0], inner, [&](std::int64_t begin, std::int64_t end) {
    for (const auto* start = std::lower_bound(starts, last, begin); *start < end; ++start) {
      for (std::int64_t column = 0; column < inner && start[1] != *start; column += strip) {
        folder.columns(task.out.data + ((start - starts) * inner + column) * size,
                       in.data + (*start * inner + column) * size, start[1] - *start,
                       std::min(strip, inner - column), inner);
      }
    }
  });
}

}  // namespace spool::detail::host
