#include "backend/cpu/staged_images.hpp"

#include "backend/cpu/parallel.hpp"

// tests/hardening/guarded_libraries.cpp has a geometry for each of the faults below.

namespace spool::detail::host {
namespace {

/// oneDNN's search for block sizes takes time in proportion to the padded image.
bool is_vast(const Window::Axis& axis) { return std::max(axis.stride, axis.padding) > 64; }

/// With fewer channels than a vector holds, oneDNN writes beyond its scratchpad.
bool overruns(const Window& window, Convolution::Part part) {
  return part == Convolution::weight && window.rows.size == 1 && window.columns.size == 1 &&
         std::max(window.rows.stride, window.columns.stride) > 1;
}

/// With AVX-512, padding that spans a block of registers, which may be as few as six columns, makes
/// oneDNN read the wrong pixels.
bool misreads(const Window& window, Convolution::Part part) {
  return part != Convolution::input && window.columns.padding > 3;
}

}  // namespace

StagedImages::Axis::Axis(Window::Axis along, std::int64_t pixels, std::int64_t windows,
                         bool is_staged)
    : original(along), length(pixels) {
  if (along.size == 1) original.dilation = 1;
  if (!is_staged) return;
  const std::int64_t padded = (windows - 1) * along.stride + along.reach();
  length = std::min(padded, windows * along.size);
  form = length == windows * along.size ? Form::unrolled : Form::padded;
}

Window::Axis StagedImages::Axis::staged() const {
  if (form == Form::unrolled) return {original.size, original.size, 0, 1};
  return {original.size, original.stride, form == Form::padded ? 0 : original.padding,
          original.dilation};
}

std::int64_t StagedImages::Axis::source(std::int64_t position) const {
  if (form == Form::unrolled)
    return original.at(position / original.size, position % original.size);
  return form == Form::padded ? position - original.padding : position;
}

StagedImages::StagedImages(const Window& window, Convolution::Part part, const Shape& images,
                           const Shape& result)
    : images_(images),
      rows_(window.rows, images[1], result[1], is_vast(window.rows) || overruns(window, part)),
      columns_(window.columns, images[2], result[2],
               is_vast(window.columns) || overruns(window, part) || misreads(window, part)) {}

template <class Visit>
void StagedImages::each_pixel(std::int64_t row, const Visit& visit) const {
  const std::int64_t height = images_[1], width = images_[2], channels = images_[3];
  const std::int64_t y = rows_.source(row % rows_.length);
  if (y < 0 || y >= height) return;
  const std::int64_t line = (row / rows_.length * height + y) * width;
  for (std::int64_t column = 0; column < columns_.length; ++column) {
    if (const std::int64_t x = columns_.source(column); x >= 0 && x < width)
      visit((row * columns_.length + column) * channels, (line + x) * channels);
  }
}

void StagedImages::copy_in(const View& images, const View& staged) const {
  const std::int64_t channels = images_[3], per_row = columns_.length * channels;
  parallel_for(images_[0] * rows_.length, per_row, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::fill_n(staged.as<float>() + row * per_row, per_row, 0);
      each_pixel(row, [&](std::int64_t to, std::int64_t from) {
        std::copy_n(images.as<float>() + from, channels, staged.as<float>() + to);
      });
    }
  });
}

void StagedImages::sum_back(const View& staged, const View& images) const {
  const std::int64_t count = images_[0], per_image = images.numel / count;
  parallel_for(count, per_image + staged.numel / count, [&](std::int64_t begin, std::int64_t end) {
    std::fill_n(images.as<float>() + begin * per_image, (end - begin) * per_image, 0);
    for (std::int64_t row = begin * rows_.length; row < end * rows_.length; ++row) {
      each_pixel(row, [&](std::int64_t from, std::int64_t to) {
        for (std::int64_t c = 0; c < images_[3]; ++c)
          images.as<float>()[to + c] += staged.as<float>()[from + c];
      });
    }
  });
}

}  // namespace spool::detail::host
