#include "core/iteration.hpp"

#include <algorithm>

namespace spool::detail {

Shape loop_order(const Shape& shape, std::span<const View* const> operands) {
  Shape order;
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1) order.push_back(static_cast<std::int64_t>(d));
  }
  const auto leader = std::find_if(operands.begin(), operands.end(), [&](const View* view) {
    return view->shape == shape && !view->repeats();
  });
  if (leader != operands.end() && !(*leader)->contiguous) {
    const Shape& strides = (*leader)->strides;
    std::sort(order.begin(), order.end(),
              [&](std::int64_t a, std::int64_t b) { return strides[a] < strides[b]; });
  }
  return order;
}

bool has_transposed_operand(const Shape& shape, const Shape& order,
                            std::span<const View* const> operands) {
  return order.size() > 1 && std::ranges::any_of(operands, [&](const View* view) {
           const auto stride = [&](std::int64_t d) {
             return broadcast_stride(*view, d, shape.size());
           };
           return stride(order[0]) > 1 && std::ranges::count(order, 1, stride) != 0;
         });
}

// Members start uninitialised: only the first rank_ rows are read, and clearing 8 KB is slow.
Iteration::Iteration(const Shape& shape, std::span<const View* const> operands, const Shape& order,
                     std::size_t inner)
    : operands_(operands.size()) {
  for (std::size_t d = 0; d < order.size(); ++d) {
    const std::int64_t dim = order[d];
    bool continues_previous = rank_ > 0 && d != inner;
    for (std::size_t i = 0; i < operands_; ++i) {
      strides_[rank_][i] = broadcast_stride(*operands[i], dim, shape.size());
      continues_previous =
          continues_previous && strides_[rank_][i] == strides_[rank_ - 1][i] * sizes_[rank_ - 1];
    }
    if (continues_previous) {
      sizes_[rank_ - 1] *= shape[dim];
    } else {
      sizes_[rank_++] = shape[dim];
    }
  }
  if (rank_ == 0) {
    sizes_[rank_++] = 1;
    std::fill_n(strides_[0].begin(), operands_, 1);
  }
}

void Iteration::swap(std::size_t a, std::size_t b) {
  std::swap(sizes_[a], sizes_[b]);
  for (std::size_t i = 0; i < operands_; ++i) std::swap(strides_[a][i], strides_[b][i]);
}

bool Iteration::needs_wide_index() const {
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
  std::int64_t count = 1;
  for (std::size_t d = 0; d < rank_; ++d) count *= sizes_[d];
  for (std::size_t i = 0; i < operands_; ++i) {
    std::int64_t last = 0;
    for (std::size_t d = 0; d < rank_; ++d) {
      if (strides_[d][i] < 0) return true;
      last += (sizes_[d] - 1) * strides_[d][i];
    }
    if (last >= limit) return true;
  }
  return count >= limit;
}

}  // namespace spool::detail
