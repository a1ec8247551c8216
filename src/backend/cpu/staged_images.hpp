#pragma once

#include "backend/backend.hpp"

namespace spool::detail::host {

/// oneDNN gets some windows wrong. For those it is given a copy of the images instead, laid out so
/// that a simpler window sees the same pixels.
class StagedImages {
 public:
  /// `images` is the shape of the convolution's input.
  StagedImages(const Window& original, Convolution::Part part, const Shape& images);

  void copy_in(const View& images, const View& staged) const;
  /// Turns the gradient of the copy into that of the images.
  void sum_back(const View& staged, const View& images) const;

  bool is_needed = false;
  Window window;  ///< Over the copy.
  Shape shape;    ///< Of the copy.

 private:
  /// Where a position of the copy is along an axis of the image, or of its padding.
  std::int64_t source(std::size_t axis, std::int64_t position) const;
  /// Calls `visit` with the offsets in the copy and in the images of each pixel that both have, on
  /// one row of the copy.
  template <class Visit>
  void each_pixel(std::int64_t row, const Visit& visit) const;

  Window original_;
  Shape images_;
  /// The axes along which the elements of each window lie side by side, and the next window
  /// follows. Along the others the copy has the padding written out, or is as the images are.
  Mask unrolled_ = 0;
};

}  // namespace spool::detail::host
