// Attention, a block of queries at a time, so that no score leaves the cache. The queries lie along
// the vectors, which makes softmax elementwise. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention_loops.cpp"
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

/// The work of one AttentionShare.
class Head {
 public:
  Head(const task::Attend& task, AttentionShare share, float* scratch)
      : task_(task), share_(share), next_(scratch) {}

  void forward() {
    for (std::int64_t i = share_.first_block; enter_block(i); i += share_.step) {
      score();
      for (std::int64_t c = 0; c < block; c += lanes) exponentiate(c);
      if (drops()) {
        draw_factors();
        scale_by_factors(weights_);
      }
      multiply(value_.transposed(), outputs_, seen_, weights_.data, block, columns_.data);
      for (std::int64_t k = 0; k < outputs_ * block; k += lanes)
        hn::Store(hn::Mul(hn::Load(tag, columns_.data + k), hn::Load(tag, &norms_(1, k % block))),
                  tag, columns_.data + k);
      copy(block_of(task_.out), columns_.transposed(), count_, outputs_);
      copy(of(task_.norms, head_).transposed().from(start_), norms_.transposed(), count_, 2);
    }
  }

  void backward() {
    const Matrix slopes = take(keys_, block);
    const Matrix rows = take(block, std::max(features_, outputs_));
    const Matrix key_sums = take(keys_, features_), value_sums = take(keys_, outputs_);
    std::fill(rows.data, next_, 0);
    // sums += factors x (this block's rows of `source`)
    const auto add_product = [&](Matrix sums, Matrix factors, const View& source) HWY_ATTR {
      copy({rows.data, sums.row, 1}, block_of(source), count_, source.shape[3]);
      multiply(factors, seen_, count_, rows.data, sums.row, sums.data, true);
    };
    for (std::int64_t i = share_.first_block; enter_block(i); i += share_.step) {
      score();
      load_columns(task_.out);
      multiply(value_, seen_, outputs_, columns_.data, block, slopes.data);
      if (drops()) {
        draw_factors();
        scale_by_factors(slopes);
      }
      copy(norms_.transposed(), of(task_.norms, head_).transposed().from(start_), count_, 2);
      for (std::int64_t c = 0; c < block; c += lanes) differentiate_softmax(slopes, c);
      if (drops()) scale_by_factors(weights_);
      add_product(value_sums, weights_, task_.out);
      add_product(key_sums, slopes, task_.query);
      multiply(key_.transposed(), features_, seen_, slopes.data, block, columns_.data);
      copy(block_of(*task_.grads[0]), columns_.transposed(), count_, features_);
    }
    copy(of(*task_.grads[1], share_.key_head), key_sums, keys_, features_);
    copy(of(*task_.grads[2], share_.key_head), value_sums, keys_, outputs_);
  }

 private:
  /// False if the key's head serves no such block.
  bool enter_block(std::int64_t number) {
    const std::int64_t group = task_.query.shape[1] / task_.key.shape[1];
    const std::int64_t blocks = ceil_div(queries_, block);
    if (number >= group * blocks) return false;
    head_ = share_.key_head * group + number / blocks;
    start_ = number % blocks * block;
    count_ = std::min(block, queries_ - start_);
    seen_ = std::clamp<std::int64_t>(start_ + count_ + diagonal_, 0, keys_);
    while (seen_ != 0 && is_hidden(seen_ - 1)) --seen_;
    return true;
  }

  /// Whether a boolean mask hides a key from the whole block.
  bool is_hidden(std::int64_t key) const {
    if (task_.mask == nullptr || task_.mask->dtype != boolean) return false;
    const std::int64_t stride = task_.mask->strides[2];
    for (std::int64_t q = 0; q < (stride == 0 ? 1 : count_); ++q) {
      if (mask_at<std::uint8_t>(key)[q * stride] != 0) return false;
    }
    return true;
  }

  /// `head` counts through the batch.
  static std::int64_t offset_of(const View& view, std::int64_t head) {
    return head / view.shape[1] * view.strides[0] + head % view.shape[1] * view.strides[1];
  }
  static Matrix of(const View& view, std::int64_t head) {
    return {view.as<float>() + offset_of(view, head), view.strides[2], view.strides[3]};
  }
  Matrix block_of(const View& view) const { return of(view, head_).from(start_); }
  /// For the block's first query.
  template <class T>
  const T* mask_at(std::int64_t key) const {
    const View& mask = *task_.mask;
    return mask.as<T>() + offset_of(mask, head_) + start_ * mask.strides[2] + key * mask.strides[3];
  }

  Matrix take(std::int64_t rows, std::int64_t columns) {
    const std::int64_t width = ceil_div(columns, block) * block;
    return {std::exchange(next_, next_ + rows * width), width, 1};
  }
  Matrix packed(const View& view) {
    const Matrix matrix = take(keys_, view.shape[3]);
    copy(matrix, of(view, share_.key_head), keys_, view.shape[3]);
    return matrix;
  }
  void load_columns(const View& view) {
    if (count_ < block) std::fill_n(columns_.data, view.shape[3] * block, 0);
    copy(columns_.transposed(), block_of(view), count_, view.shape[3]);
  }

  /// Leaves the block's scores in `weights_`, a row for each key.
  void score() {
    const auto scale = static_cast<float>(task_.weighting.scale);
    const auto apply_scale = [scale](float* values, std::int64_t count) HWY_ATTR {
      for (std::int64_t i = 0; i < count; ++i) values[i] *= scale;
    };
    // A scale that shrinks comes first, as a product could overflow where its score does not.
    load_columns(task_.query);
    if (std::abs(scale) <= 1) apply_scale(columns_.data, features_ * block);
    multiply(key_, seen_, features_, columns_.data, block, weights_.data);
    if (!(std::abs(scale) <= 1)) apply_scale(weights_.data, seen_ * block);
    if (task_.mask != nullptr)
      task_.mask->dtype == boolean ? apply_mask<std::uint8_t>() : apply_mask<float>();
    const std::int64_t last_for_all = start_ + diagonal_;
    for (std::int64_t k = std::max<std::int64_t>(last_for_all + 1, 0); k < seen_; ++k)
      std::fill_n(&weights_(k, 0), k - last_for_all, -HUGE_VALF);
  }

  template <class T>
  void apply_mask() {
    const auto masked = [](float score, T mask) HWY_ATTR {
      if constexpr (std::is_same_v<T, float>) return score + mask;
      return mask != 0 ? score : -HUGE_VALF;
    };
    const View& view = *task_.mask;
    const T* const mask = mask_at<T>(0);
    float* const scores = weights_.data;
    if (const std::int64_t stride = view.strides[3]; view.strides[2] == 0) {
      for (std::int64_t k = 0; k < seen_; ++k) {
        const T same = mask[k * stride];
        for (std::int64_t i = k * block; i < (k + 1) * block; ++i)
          scores[i] = masked(scores[i], same);
      }
      return;
    }
    T* const copied = reinterpret_cast<T*>(factors_.data);
    if (count_ < block) std::fill_n(copied, seen_ * block, 0);
    loops().copy_block[view.dtype](copied, block, 1, mask, view.strides[3], view.strides[2], seen_,
                                   count_);
    const std::int64_t count = seen_ * block;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) scores[i] = masked(scores[i], copied[i]);
  }

  /// Turns scores into the terms of softmax's sum, and notes the norms. A query that sees no key
  /// gets zeros.
  void exponentiate(std::int64_t c) const {
    const Matrix weights = weights_;
    const std::int64_t keys = seen_;
    const Floats zero = hn::Zero(tag), lowest = hn::Set(tag, -HUGE_VALF);
    Floats peak = lowest, total = zero;
    for (std::int64_t k = 0; k < keys; ++k) peak = hn::Max(peak, hn::Load(tag, &weights(k, c)));
    if (task_.mask != nullptr || diagonal_ < 0)
      peak = hn::IfThenZeroElse(hn::Eq(peak, lowest), peak);
    for (std::int64_t k = 0; k < keys; ++k) {
      const Floats term = Exp::apply(hn::Sub(hn::Load(tag, &weights(k, c)), peak));
      total = hn::Add(total, term);
      hn::Store(term, tag, &weights(k, c));
    }
    hn::Store(peak, tag, &norms_(0, c));
    hn::Store(hn::IfThenZeroElse(hn::Eq(total, zero), hn::Div(hn::Set(tag, 1), total)), tag,
              &norms_(1, c));
  }

  bool drops() const { return task_.weighting.dropout_p != 0; }

  /// Leaves in `factors_` what `dropout` of all the weights would multiply this block's by.
  void draw_factors() const {
    constexpr std::int64_t strip = 128, row_words = strip + 4;
    const auto [key, counter] = task_.weighting.key_and_counter;
    const auto p = static_cast<float>(task_.weighting.dropout_p);
    const auto kept = static_cast<float>(1 / (1 - task_.weighting.dropout_p));
    std::array<std::int32_t, row_words> words;
    std::array<float, block * strip> rows;
    std::fill(rows.begin() + count_ * strip, rows.end(), 0);
    for (std::int64_t first = 0; first < seen_; first += strip) {
      const std::int64_t width = std::min(strip, seen_ - first);
      for (std::int64_t q = 0; q < count_; ++q) {
        const std::int64_t word = (head_ * queries_ + start_ + q) * keys_ + first;
        loops().random_blocks(key, counter + static_cast<std::uint64_t>(word / 4),
                              ceil_div(word % 4 + width, 4), words.data());
        for (std::int64_t k = 0; k < width; ++k)
          rows[q * strip + k] =
              static_cast<float>(words[word % 4 + k] & 0xFF'FFFF) * 0x1p-24F >= p ? kept : 0;
      }
      copy(factors_.from(first).transposed(), {rows.data(), strip, 1}, block, width);
    }
  }

  void scale_by_factors(Matrix values) const {
    const float* factors = factors_.data;
    const std::int64_t count = seen_ * block;
    for (std::int64_t i = 0; i < count; i += lanes)
      hn::Store(hn::Mul(hn::Load(tag, values.data + i), hn::Load(tag, factors + i)), tag,
                values.data + i);
  }

  /// Turns scores into weights, and the weights' gradient into that of the unscaled scores.
  void differentiate_softmax(Matrix slopes, std::int64_t c) const {
    const Floats peak = hn::Load(tag, &norms_(0, c)), inverse = hn::Load(tag, &norms_(1, c));
    const Floats scale = hn::Set(tag, static_cast<float>(task_.weighting.scale));
    const Matrix weights = weights_;
    const std::int64_t keys = seen_;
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
  AttentionShare share_;
  float* next_;
  std::int64_t queries_ = task_.query.shape[2], keys_ = task_.key.shape[2];
  std::int64_t features_ = task_.query.shape[3], outputs_ = task_.value.shape[3];
  std::int64_t diagonal_ = task_.weighting.diagonal.value_or(keys_);
  std::int64_t head_ = 0;   ///< Of the block's queries.
  std::int64_t start_ = 0;  ///< The first of them.
  std::int64_t count_ = 0;
  std::int64_t seen_ = 0;  ///< None of them sees a key from here on.
  Matrix norms_ = take(2, block);
  Matrix weights_ = take(keys_, block);
  Matrix factors_ = take(keys_, block);
  Matrix columns_ = take(std::max(features_, outputs_), block);  ///< A column for each query.
  Matrix key_ = packed(task_.key);
  Matrix value_ = packed(task_.value);
};

void attend(const task::Attend& task, AttentionShare share, float* scratch) {
  Head work(task, share, scratch);
  task.is_backward() ? work.backward() : work.forward();
}

}  // namespace

void fill_attention(Loops& loops) { loops.attend = attend; }
#else
void fill_attention(Loops& /*loops*/) {}
#endif

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
