// Small matrices side by side in vectors, one to a lane. Highway includes this once per target.
#if defined(SPOOL_INTERLEAVED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_INTERLEAVED_INL
#undef SPOOL_INTERLEAVED_INL
#else
#define SPOOL_INTERLEAVED_INL
#endif

#include "backend/cpu/vector_loops-inl.hpp"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

inline constexpr std::int64_t vector_bytes = std::max<std::int64_t>(HWY_LANES(std::uint8_t), 16);

/// The compiler's own vector, as Highway 1.0 cannot multiply 64-bit integers.
template <class T>
struct Pack {
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  static constexpr std::int64_t lanes = vector_bytes / sizeof(T);

  Vector values;
};

/// Element (row, column) of several matrices, with a lane for each.
template <class T>
class Interleaved {
 public:
  explicit Interleaved(const View& batch) : batch_(batch) {
    const MatrixLayout layout = MatrixLayout::of(batch);
    lines_ = batch.shape[layout.transposed ? 2 : 1];
    length_ = batch.shape[layout.transposed ? 1 : 2];
    leading_ = layout.leading;
    row = layout.transposed ? 1 : length_;
    column = layout.transposed ? length_ : 1;
    std::fill_n(elements.begin(), lines_ * length_, Pack<T>{});
    if (leading_ == length_) length_ *= std::exchange(lines_, 1);
  }

  /// Moves `count` matrices from the batch, or `back` to it.
  void copy(std::int64_t first, std::int64_t count, bool back = false) {
    constexpr std::int64_t lanes = Pack<T>::lanes;
    const std::int64_t stride = batch_.strides[0], quick = length_ / 4 * 4;
    for (std::int64_t line = 0; line < lines_; ++line) {
      T* const far = batch_.as<T>() + first * stride + line * leading_;
      T* const near = reinterpret_cast<T*>(&elements[line * length_]);
      // `copy_block` transposes whole fours in registers.
      back ? copy_(far, stride, 1, near, 1, lanes, count, quick)
           : copy_(near, lanes, 1, far, 1, stride, quick, count);
      for (std::int64_t e = quick; e < length_; ++e) {
        for (std::int64_t i = 0; i < count; ++i)
          back ? far[i * stride + e] = near[e * lanes + i]
               : near[e * lanes + i] = far[i * stride + e];
      }
    }
  }

  std::array<Pack<T>, small_matrix> elements;
  std::int64_t row, column;  ///< Strides.

 private:
  const View& batch_;
  BlockCopy copy_ = loops().copy_block[batch_.dtype];
  std::int64_t lines_, length_, leading_;
};

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
