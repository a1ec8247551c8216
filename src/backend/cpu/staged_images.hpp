#pragma once

#include "backend/backend.hpp"

namespace spool::detail::host {

/// oneDNN gets some windows wrong. For those it is given a copy of the images instead, laid out so
/// that a simpler window sees the same pixels.
class StagedImages {
 public:
  /// `images` and `result` are the shapes of the convolution's input and output.
  StagedImages(const Window& window, Convolution::Part part, const Shape& images,
               const Shape& result);

  bool is_needed() const { return rows_.form != Form::as_is || columns_.form != Form::as_is; }
  /// The window over the copy, and the copy's shape.
  Window window() const { return {rows_.staged(), columns_.staged()}; }
  Shape shape() const { return {images_[0], rows_.length, columns_.length, images_[3]}; }

  void copy_in(const View& images, const View& staged) const;
  /// Turns the gradient of the copy into that of the images.
  void sum_back(const View& staged, const View& images) const;

 private:
  enum class Form {
    as_is,
    padded,   ///< The padding is written out.
    unrolled  ///< The elements of each window lie side by side, and the next window follows.
  };

  struct Axis {
    Axis(Window::Axis along, std::int64_t pixels, std::int64_t windows, bool is_staged);
    Window::Axis staged() const;
    /// Where a position of the copy is in the image, or in its padding.
    std::int64_t source(std::int64_t position) const;

    Window::Axis original;
    Form form = Form::as_is;
    std::int64_t length;
  };

  /// Calls `visit` with the offsets in the copy and in the images of each pixel that both have, on
  /// one row of the copy.
  template <class Visit>
  void each_pixel(std::int64_t row, const Visit& visit) const;

  Shape images_;
  Axis rows_;
  Axis columns_;
};

}  // namespace spool::detail::host
