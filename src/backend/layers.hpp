#pragma once

#include "core/view.hpp"

#include <array>

// The arguments of the kernels behind convolution, pooling and attention.

namespace spool::detail {

/// A window that slides over (batch, height, width, channels).
struct Window {
  struct Axis {
    std::int64_t size;
    std::int64_t stride;
    std::int64_t padding;
    std::int64_t dilation;

    /// From the first element to the last.
    constexpr std::int64_t reach() const { return (size - 1) * dilation + 1; }
    /// How many windows there are along `length` elements.
    constexpr std::int64_t count(std::int64_t length) const {
      return (length + 2 * padding - reach()) / stride + 1;
    }
    /// Where element k of a window lies; in the padding if that is outside the image.
    constexpr std::int64_t at(std::int64_t window, std::int64_t k) const {
      return window * stride - padding + k * dilation;
    }
  };

  Axis rows;
  Axis columns;
};

struct Convolution {
  /// The weight is (outputs, height, width, channels / groups).
  enum Part : std::size_t { input, weight, output };

  Window window;
  std::int64_t groups;
};

/// float32 of (batch, heads, positions, features), with any strides.
struct Attention {
  const View& query;
  const View& key;
  const View& value;
  const View& out;    ///< Written; or in backward its gradient, which is read.
  const View& norms;  ///< Likewise, (batch, heads, 2, queries): peak scores, then 1 / sum(exp).
  double scale;
  bool is_causal;
  const std::array<View, 3>* grads = nullptr;  ///< Set for backward, which writes them.
};

}  // namespace spool::detail
