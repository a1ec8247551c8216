// Products of panels that are summed in registers, and attention built on them: one head, a block
// of queries at a time, so that no score leaves the cache. The queries lie along the vectors, which
// makes softmax elementwise. Highway compiles this file once
// per SIMD target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/product_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

#ifdef SPOOL_SLEEF_FLOAT
namespace {

constexpr hn::ScalableTag<float> tag;
constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
constexpr std::int64_t block = panel_width;

struct Matrix {
  float* data;
  std::int64_t row;  ///< Strides.
  std::int64_t column;

  float& operator()(std::int64_t r, std::int64_t c) const { return data[r * row + c * column]; }
  Matrix from(std::int64_t r) const { return {data + r * row, row, column}; }
  Matrix transposed() const { return {data, column, row}; }
};

/// Two vectors' worth of `Rows` rows of a product, summed in registers.
template <int Rows>
HWY_INLINE void multiply_tile(Matrix a, const float* b, std::int64_t width, std::int64_t depth,
                              bool accumulate, float* out) {
  // The constructor of a std::array would lack the target attribute that NEON's vectors need.
  Floats sums[2 * Rows];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 12
  for (int i = 0; i < 2 * Rows; ++i)
    sums[i] = accumulate ? hn::Load(tag, out + i / 2 * width + i % 2 * lanes) : hn::Zero(tag);
#pragma GCC unroll 1
  for (std::int64_t k = 0; k < depth; ++k, b += width, a.data += a.column) {
    const Floats left = hn::Load(tag, b), right = hn::Load(tag, b + lanes);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = hn::Set(tag, a(r, 0));
      sums[2 * r] = hn::MulAdd(factor, left, sums[2 * r]);
      sums[2 * r + 1] = hn::MulAdd(factor, right, sums[2 * r + 1]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * Rows; ++i) hn::Store(sums[i], tag, out + i / 2 * width + i % 2 * lanes);
}

/// out = a b, or out += a b. The rows of `b` and `out` are packed, and `width` is whole blocks.
HWY_NOINLINE void multiply(Matrix a, std::int64_t rows, std::int64_t depth, const float* b,
                           std::int64_t width, float* out, bool accumulate = false) {
  for (std::int64_t r = 0; r < rows;) {
    const std::int64_t left = rows - r;
    const std::int64_t step = left >= 6 && left != 8 ? 6 : left >= 4 ? 4 : 1;
    for (std::int64_t c = 0; c < width; c += 2 * lanes) {
      if (step == 6)
        multiply_tile<6>(a.from(r), b + c, width, depth, accumulate, out + r * width + c);
      if (step == 4)
        multiply_tile<4>(a.from(r), b + c, width, depth, accumulate, out + r * width + c);
      if (step == 1)
        multiply_tile<1>(a.from(r), b + c, width, depth, accumulate, out + r * width + c);
    }
    r += step;
  }
}

void copy(Matrix to, Matrix from, std::int64_t rows, std::int64_t columns) {
  if (to.column != 1)
    return loops().copy_block[float32](to.data, to.column, to.row, from.data, from.column, from.row,
                                       columns, rows);
  loops().copy_block[float32](to.data, to.row, 1, from.data, from.row, from.column, rows, columns);
}

class Head {
 public:
  Head(const task::Attend& task, std::int64_t head, float* scratch)
      : task_(task), head_(head), next_(scratch) {}

  void forward() {
    for (start_ = 0; start_ < queries_; start_ += block) {
      score();
      for (std::int64_t c = 0; c < block; c += lanes) {
        Floats peak = hn::Set(tag, -HUGE_VALF), total = hn::Zero(tag);
        for (std::int64_t k = 0; k < seen(); ++k)
          peak = hn::Max(peak, hn::Load(tag, &weights_(k, c)));
        for (std::int64_t k = 0; k < seen(); ++k) {
          const Floats term = Exp::apply(hn::Sub(hn::Load(tag, &weights_(k, c)), peak));
          total = hn::Add(total, term);
          hn::Store(term, tag, &weights_(k, c));
        }
        hn::Store(peak, tag, &norms_(0, c));
        hn::Store(hn::Div(hn::Set(tag, 1), total), tag, &norms_(1, c));
      }
      multiply(value_.transposed(), outputs_, seen(), weights_.data, block, columns_.data);
      for (std::int64_t i = 0; i < outputs_ * block; i += lanes)
        hn::Store(hn::Mul(hn::Load(tag, columns_.data + i), hn::Load(tag, &norms_(1, i % block))),
                  tag, columns_.data + i);
      copy(of(task_.out).from(start_), columns_.transposed(), count(), outputs_);
      copy(of(task_.norms).transposed().from(start_), norms_.transposed(), count(), 2);
    }
  }

  void backward() {
    const auto& [query_grad, key_grad, value_grad] = task_.grads;
    const Matrix slopes = take(keys_, block);
    const Matrix rows = take(block, std::max(features_, outputs_));
    const Matrix key_sums = take(keys_, features_), value_sums = take(keys_, outputs_);
    std::fill(rows.data, next_, 0);
    // sums += factors x (this block's rows of `source`)
    const auto add_product = [&](Matrix sums, Matrix factors, const View& source) HWY_ATTR {
      copy({rows.data, sums.row, 1}, of(source).from(start_), count(), source.shape[3]);
      multiply(factors, seen(), count(), rows.data, sums.row, sums.data, true);
    };
    for (start_ = 0; start_ < queries_; start_ += block) {
      score();
      load_columns(task_.out);
      multiply(value_, seen(), outputs_, columns_.data, block, slopes.data);
      copy(norms_.transposed(), of(task_.norms).transposed().from(start_), count(), 2);
      for (std::int64_t c = 0; c < block; c += lanes) differentiate_softmax(slopes, c);
      add_product(value_sums, weights_, task_.out);
      add_product(key_sums, slopes, task_.query);
      multiply(key_.transposed(), features_, seen(), slopes.data, block, columns_.data);
      copy(of(*query_grad).from(start_), columns_.transposed(), count(), features_);
    }
    copy(of(*key_grad), key_sums, keys_, features_);
    copy(of(*value_grad), value_sums, keys_, outputs_);
  }

 private:
  std::int64_t count() const { return std::min(block, queries_ - start_); }
  /// The keys that some query of the block sees.
  std::int64_t seen() const { return task_.is_causal ? std::min(keys_, start_ + count()) : keys_; }

  Matrix of(const View& view) const {
    return {view.as<float>() + head_ / view.shape[1] * view.strides[0] +
                head_ % view.shape[1] * view.strides[1],
            view.strides[2], view.strides[3]};
  }
  Matrix take(std::int64_t rows, std::int64_t columns) {
    const std::int64_t width = ceil_div(columns, block) * block;
    return {std::exchange(next_, next_ + rows * width), width, 1};
  }
  Matrix packed(const View& view) {
    const Matrix matrix = take(keys_, view.shape[3]);
    copy(matrix, of(view), keys_, view.shape[3]);
    return matrix;
  }
  void load_columns(const View& view) {
    if (count() < block) std::fill_n(columns_.data, view.shape[3] * block, 0);
    copy(columns_.transposed(), of(view).from(start_), count(), view.shape[3]);
  }

  /// Leaves the block's scores in `weights_`, a row for each key.
  void score() {
    load_columns(task_.query);
    for (std::int64_t i = 0; i < features_ * block; ++i)
      columns_.data[i] *= static_cast<float>(task_.scale);
    multiply(key_, seen(), features_, columns_.data, block, weights_.data);
    for (std::int64_t k = start_ + 1; task_.is_causal && k < seen(); ++k)
      std::fill_n(&weights_(k, 0), k - start_, -HUGE_VALF);
  }

  /// Turns scores into weights, and the weights' gradient into that of the unscaled scores.
  void differentiate_softmax(Matrix slopes, std::int64_t c) const {
    const Floats peak = hn::Load(tag, &norms_(0, c)), inverse = hn::Load(tag, &norms_(1, c));
    const Floats scale = hn::Set(tag, static_cast<float>(task_.scale));
    const Matrix weights = weights_;
    const std::int64_t keys = seen();
    Floats mean = hn::Zero(tag);
    for (std::int64_t k = 0; k < keys; ++k) {
      const Floats weight =
          hn::Mul(Exp::apply(hn::Sub(hn::Load(tag, &weights(k, c)), peak)), inverse);
      mean = hn::MulAdd(weight, hn::Load(tag, &slopes(k, c)), mean);
      hn::Store(weight, tag, &weights(k, c));
    }
    for (std::int64_t k = 0; k < keys; ++k)
      hn::Store(hn::Mul(hn::Mul(hn::Load(tag, &weights(k, c)), scale),
                        hn::Sub(hn::Load(tag, &slopes(k, c)), mean)),
                tag, &slopes(k, c));
  }

  const task::Attend& task_;
  std::int64_t head_;
  float* next_;
  std::int64_t queries_ = task_.query.shape[2], keys_ = task_.key.shape[2];
  std::int64_t features_ = task_.query.shape[3], outputs_ = task_.value.shape[3];
  std::int64_t start_ = 0;  ///< The block's first query.
  Matrix norms_ = take(2, block);
  Matrix weights_ = take(keys_, block);
  Matrix columns_ = take(std::max(features_, outputs_), block);  ///< A column for each query.
  Matrix key_ = packed(task_.key);
  Matrix value_ = packed(task_.value);
};

void attend_head(const task::Attend& task, std::int64_t head, float* scratch) {
  Head work(task, head, scratch);
  task.is_backward() ? work.backward() : work.forward();
}

}  // namespace

void fill_products(Loops& loops) { loops.attend = attend_head; }
#else
void fill_products(Loops& /*loops*/) {}
#endif

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
