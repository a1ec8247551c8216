#pragma once

#include "core/iteration.hpp"
#include "core/resampling.hpp"
#include "core/window.hpp"
#include "program/kernel.hpp"

#include <array>
#include <optional>
#include <span>
#include <variant>

// All the work that a device does on elements. A task lists the views that it `reads` and `writes`,
// of which any may be null. They are on one device, and contiguous unless the task says otherwise.
// A task is skipped if all that it writes is empty, or if it has an `is_empty` that says so.

namespace spool::detail {

/// Contiguous elements seen as (outer, length, inner), for kernels that work along one dimension.
struct Lanes {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;

  static Lanes along(const Shape& shape, std::size_t dim) {
    if (shape.empty()) return {1, 1, 1};
    return {product(shape, 0, dim), shape[dim], product(shape, dim + 1, shape.size())};
  }
};

enum class Fold : std::uint8_t { sum, max, min, prod };

/// For any but a product.
constexpr Reduce reduce_of(Fold fold) {
  return fold == Fold::max ? Reduce::max : fold == Fold::min ? Reduce::min : Reduce::sum;
}

/// The dtype of a fold of elements of `dtype`.
DType fold_type(Fold fold, DType dtype);

/// The positions that a gather reads, or a scatter adds to, in each of some lanes.
struct Picks {
  std::string_view op;
  const View& index;   ///< int64.
  std::int64_t count;  ///< Per lane.
  bool shared;         ///< `index` is one list for all lanes, rather than (outer, count, inner).
  bool labels;         ///< They are classes, so a negative one does not count from the end.
};

/// How BLAS sees the last two dimensions of a view.
struct MatrixLayout {
  bool transposed;
  std::int64_t leading;  ///< 0 if BLAS cannot take these strides.

  static MatrixLayout of(const View& view);
};

struct Convolution {
  /// The weight is (outputs, one dimension for each axis, channels / groups).
  enum Part : std::size_t { input, weight, output };

  Window window;
  std::int64_t groups;
};

enum class Factors : std::uint8_t { cholesky, lu, qr, eigen, singular };

/// Which system a triangular matrix A, as it lies by rows in memory, stands for.
struct TriangleForm {
  bool upper;
  bool unit;        ///< Its diagonal counts as ones.
  bool transposed;  ///< The system has its transpose.
  bool left;        ///< A X = B, rather than X A = B.
};

namespace task {

template <class... Each>
auto views(Each... each) {
  return std::array<const View*, sizeof...(Each)>{each...};
}

/// Runs a kernel over every position of `shape`, which is empty only if there is a reduced output.
struct Map {
  const Kernel& kernel;
  const Shape& shape;
  std::int64_t numel;
  /// The program's outputs, then its inputs, with any strides. Inputs broadcast, and a reduced
  /// output, which is dense, is folded along the dimensions that it would broadcast along. An
  /// output overlaps an input only if both put every position at one address.
  std::span<const View* const> operands;
  const Scalar* scalars;
  Mask folded = 0;  ///< The dimensions of a staged program's rows.
  /// What owns the kernel, unless that lives for ever.
  SharedKernel* owner = nullptr;
  /// The loops nest as the dimensions do, however the operands are laid out.
  bool is_in_order = false;

  /// The dimensions larger than 1, innermost first.
  Shape loop_order() const {
    return detail::loop_order(shape, operands.first(is_in_order ? 0 : operands.size()));
  }
  auto reads() const { return operands.subspan(kernel.program.outputs.size()); }
  auto writes() const { return operands.first(kernel.program.outputs.size()); }
};

/// Copies from the host's memory.
struct Upload {
  const void* host;
  const View& out;
  const View* source = nullptr;  ///< The tensor that has that memory, if one does.

  auto reads() const { return views(source); }
  auto writes() const { return views(&out); }
};

/// Copies to the host's memory, and waits for that.
struct Download {
  const View& in;
  void* host;

  auto reads() const { return views(&in); }
  static auto writes() { return views(); }
  bool is_empty() const { return in.numel == 0; }
};

/// Copies from one GPU to another.
struct PeerCopy {
  const View& in;
  const View& out;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out); }
};

/// Tells the host at once of an element of the dense `in` that is not from `least` to `most`. For
/// int64 that is its value, and for float32, float64 and complex parts its size.
struct FindOutlier {
  const View& in;
  Scalar least;
  Scalar most;
  std::optional<Scalar>& outlier;

  auto reads() const { return views(&in); }
  static auto writes() { return views(); }
  bool is_empty() const { return in.numel == 0; }
};

/// Writes 0, 1, 2... as int64.
struct Iota {
  const View& out;

  static auto reads() { return views(); }
  auto writes() const { return views(&out); }
};

/// Writes Philox4x32-10's output under a key, from a counter on.
struct RandomBits {
  std::array<std::int64_t, 2> key_and_counter;
  const View* on_device;  ///< If set, two int64 that take their place.
  const View& out;

  auto reads() const { return views(on_device); }
  auto writes() const { return views(&out); }
};

/// Dropout of real numbers, by the words that `RandomBits` would write as int32.
struct Drop {
  std::array<std::int64_t, 2> key_and_counter;
  const View* on_device;
  double p;
  const View& in;
  const View& out;
  const View* kept;  ///< Boolean.

  auto reads() const { return views(on_device, &in); }
  auto writes() const { return views(&out, kept); }
};

/// Rows of logits and their int64 labels, with the greatest logit of each row and its sum of
/// exp(logit - peak), to which an infinite peak adds 1. Those two are in `compute_type`.
struct LogitRows {
  const View& logits;
  const View& labels;
  std::int64_t ignored;
  const View& peaks;
  const View& sums;
};

/// Finds in one pass all that cross-entropy needs of each row.
struct ScoreLogits : LogitRows {
  const View& picked;  ///< The label's logit, in `compute_type`.
  const View* half_means;

  auto reads() const { return views(&logits, &labels); }
  auto writes() const { return views(&peaks, &sums, &picked, half_means); }
};

/// The gradient of the logits.
struct LogitSlopes : LogitRows {
  double smoothing;
  const View& grad;   ///< Of each row's loss, as a column with any stride.
  const View* share;  ///< A factor on that.
  const View& out;

  auto reads() const { return views(&logits, &labels, &peaks, &sums, &grad, share); }
  auto writes() const { return views(&out); }
};

/// Folds each lane of a real or integer `in` into `out`, whose dtype is `fold_type`.
struct FoldLanes {
  Fold fold;
  const View& in;
  Lanes lanes;
  const View& out;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out); }
};

/// Folds the rows of `in`, (rows, inner), from each of the int64 `offsets` to the next, by sum or
/// max. All are float32, float64 or int64, and `out` comes filled with what an empty segment gives.
struct FoldSegments {
  Fold fold;
  const View& in;
  const View& offsets;
  const View& out;

  auto reads() const { return views(&in, &offsets, &out); }
  auto writes() const { return views(&out); }
  static bool is_empty() { return false; }  // The offsets have to be checked.
};

/// Running sums or products along lanes of int64, or of float32 or float64 with float64 totals.
struct Scan {
  const View& in;
  Lanes lanes;
  const View& out;
  Fold fold = Fold::sum;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out); }
};

/// Writes the int64 position of each lane's first greatest or least element, or first NaN.
struct FindExtreme : FoldLanes {};

/// For each row of the matrix `in`, the positions that a stable sort puts first, as many as the
/// int64 matrix `out` has columns. NaN is greater than all else.
struct Sort {
  const View& in;
  bool descending;
  const View& out;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out); }
};

/// For each element of the matrix `values`, how many of its row of `sorted` come before it, as
/// int64. Both are float32, float64 or int64, and one row may serve all.
struct Search {
  const View& sorted;
  const View& values;
  bool counts_equals;
  const View& out;

  auto reads() const { return views(&sorted, &values); }
  auto writes() const { return views(&out); }
};

/// Resizes lanes of float32 or float64, or if `transposed` applies the transpose of that.
struct Resample {
  const Resampling& resampling;
  bool transposed;
  const View& in;
  Lanes lanes;
  const View& out;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out); }
};

/// Writes the positions at which the boolean `mask` is true. `out` is int64, and has that many.
struct Select {
  const View& mask;
  const View& out;

  auto reads() const { return views(&mask); }
  auto writes() const { return views(&out); }
};

/// out[o, k, i] = in[o, picks[o, k, i], i]; `lanes` describes `in`.
struct Gather {
  const View& in;
  Lanes lanes;
  Picks picks;
  const View& out;

  auto reads() const { return views(&in, &picks.index); }
  auto writes() const { return views(&out); }
};

/// out[o, picks[o, k, i], i] += in[o, k, i], in order of k; `lanes` describes `out`. Every device
/// takes float32, float64 and int64. In a narrow dtype each sum is rounded once.
struct Scatter : Gather {
  /// In place of a sum; or if none, the last pick replaces the element, in any dtype.
  std::optional<Fold> fold = Fold::sum;

  auto reads() const { return views(&in, &picks.index, &out); }
  bool is_empty() const { return in.numel == 0; }
};

/// out = a b, or out += a b, for (batch, rows, columns) views. Each matrix of `a` and `b` has a
/// `MatrixLayout`; the stride of a batch is free. Narrow floats are summed in float32, and integers
/// wrap. A device that queues tasks also takes two dimensions of batches, if each matrix starts at
/// a multiple of 16 bytes.
struct Matmul {
  const View& a;
  const View& b;
  const View& out;
  bool accumulate;

  auto reads() const { return views(&a, &b, accumulate ? &out : nullptr); }
  auto writes() const { return views(&out); }
};

/// out = a b + bias, for real matrices with a `MatrixLayout`, and a number for each column.
struct BiasedMatmul {
  const View& a;
  const View& b;
  const View& bias;
  const View& out;

  auto reads() const { return views(&a, &b, &bias); }
  auto writes() const { return views(&out); }
};

/// Factorises a batch of float32 or float64 matrices, and leaves in them what the method says.
///   cholesky  The lower triangle becomes the factor.
///   lu        The diagonal comes to have the determinant as its product. Each row of `sides`
///             becomes the solution for that right side.
///   qr        They come transposed, and are no wider than tall. The upper triangle becomes R, and
///             the rows of `left` the first columns of Q. `values` is scratch.
///   eigen     Of the lower triangle: rising `values`, and their vectors as the rows of `left`.
///   singular  They come as for qr: falling `values`, U as Q would be, and V in `right`.
struct Factorize {
  Factors method;
  const View& matrices;
  const View& status;  ///< An int32 for each: 0, or the step at which it failed, from 1.
  const View* sides = nullptr;
  const View* values = nullptr;
  const View* left = nullptr;
  const View* right = nullptr;

  auto reads() const { return views(&matrices, sides); }
  auto writes() const { return views(&matrices, &status, sides, values, left, right); }
};

/// Solves a batch of triangular systems of float32 or float64 in place.
struct Substitute {
  const View& triangles;
  TriangleForm form;
  const View& sides;

  auto reads() const { return views(&triangles, &sides); }
  auto writes() const { return views(&sides); }
};

/// Writes one part from the two others: the output, or the gradient of the input or weight given
/// that of the output. Each has the channels last, and fewer than 2^31 elements.
struct Convolve {
  const Convolution& convolution;
  Convolution::Part missing;
  std::array<const View*, 3> parts;
  bool& declined;  ///< Set, with nothing written, if the device's library has no way to.

  auto reads() const { return views(parts[(missing + 1) % 3], parts[(missing + 2) % 3]); }
  auto writes() const { return views(parts[missing]); }
};

/// Writes the greatest float32 or float64 of each window, and as int64 its pixel in the image: the
/// first of equals, or the last NaN. The channels are last, and no window is empty.
struct Pool {
  const Window& window;
  const View& in;
  const View& out;
  const View& pixels;

  auto reads() const { return views(&in); }
  auto writes() const { return views(&out, &pixels); }
};

/// The gradient of `Pool`, for a device on which scattering is dear: each element of `out` sums the
/// elements of `in` whose window took its pixel.
struct Unpool : Pool {
  auto reads() const { return views(&in, &pixels); }
  auto writes() const { return views(&out); }
};

/// How attention makes its weights from the products of queries and keys.
struct Weighting {
  double scale;
  std::optional<std::int64_t> diagonal;  ///< If set, query i sees no key beyond i + diagonal.
  double dropout_p;
  /// Where `dropout` of all the weights would start to draw.
  std::array<std::int64_t, 2> key_and_counter = {};
};

/// Attention that never holds all its scores, on (batch, heads, positions, features) with any
/// strides. Each head of the keys and values serves an equal group of the queries' heads.
struct Attend {
  /// The most features of a query or a value, on a device that queues tasks.
  static constexpr std::int64_t most_queued_features = 128;

  const View& query;
  const View& key;
  const View& value;
  const View* mask;  ///< Boolean or float32, and expanded to (batch, heads, queries, keys).
  const View& out;   ///< Written; or in backward its gradient, which is read.
  const View&
      norms;  ///< Likewise, float32 (batch, heads, 2, queries): peak scores, then 1 / sum(exp).
  Weighting weighting;
  std::array<const View*, 3> grads = {};  ///< Set for backward, which writes them.

  bool is_backward() const { return grads[0] != nullptr; }
  auto reads() const {
    return views(&query, &key, &value, mask, is_backward() ? &out : nullptr,
                 is_backward() ? &norms : nullptr);
  }
  auto writes() const { return is_backward() ? grads : views(&out, &norms, nullptr); }
};

template <class... Kinds>
using AnyOf = std::variant<const Kinds*...>;
using Any = AnyOf<Map, Upload, Download, PeerCopy, FindOutlier, Iota, RandomBits, Drop, ScoreLogits,
                  LogitSlopes, FoldLanes, FoldSegments, Scan, FindExtreme, Sort, Search, Resample,
                  Select, Gather, Scatter, Matmul, BiasedMatmul, Factorize, Substitute, Convolve,
                  Pool, Unpool, Attend>;

}  // namespace task

using Task = task::Any;

}  // namespace spool::detail
