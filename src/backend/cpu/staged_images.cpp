#include "backend/cpu/staged_images.hpp"

#include "backend/cpu/parallel.hpp"

// tests/hardening/guarded_libraries.cpp has a geometry for each of the faults below.

namespace spool::detail::host {
namespace {

/// oneDNN's search for block sizes takes time in proportion to the padded image.
bool is_vast(const Window::Axis& axis) { return std::max(axis.stride, axis.padding) > 64; }

/// With fewer channels than a vector holds, oneDNN writes beyond its scratchpad.
bool overruns(const Window& window, Convolution::Part part) {
  return part == Convolution::weight &&
         std::ranges::all_of(window, [](const Window::Axis& axis) { return axis.size == 1; }) &&
         std::ranges::any_of(window, [](const Window::Axis& axis) { return axis.stride > 1; });
}

/// With AVX-512, padding that spans a block of registers, which may be as few as six columns, makes
/// oneDNN read the wrong pixels.
bool misreads(const Window::Axis& columns, Convolution::Part part) {
  return part != Convolution::input && columns.padding > 3;
}

}  // namespace

StagedImages::StagedImages(const Window& original, Convolution::Part part, const Shape& images)
    : window(original), shape(images), original_(original), images_(images) {
  for (std::size_t d = 0; d < window.rank; ++d) {
    Window::Axis& axis = window.axes[d];
    if (axis.size == 1) axis.dilation = 1;
    const bool is_last = d + 1 == window.rank;
    if (!is_vast(axis) && !overruns(original, part) && !(is_last && misreads(axis, part))) continue;
    is_needed = true;
    const std::int64_t windows = axis.count(images[d + 1]);
    shape[d + 1] = std::min((windows - 1) * axis.stride + axis.reach(), windows * axis.size);
    axis.padding = 0;
    if (shape[d + 1] != windows * axis.size) continue;
    unrolled_ |= bit(d);
    axis = {.size = axis.size, .stride = axis.size, .padding = 0, .dilation = 1};
  }
}

std::int64_t StagedImages::source(std::size_t axis, std::int64_t position) const {
  const Window::Axis& along = original_.axes[axis];
  if (has(unrolled_, axis)) return along.at(position / along.size, position % along.size);
  return position - (along.padding - window.axes[axis].padding);
}

template <class Visit>
void StagedImages::each_pixel(std::int64_t row, const Visit& visit) const {
  const std::size_t rank = window.rank;
  const std::int64_t width = images_[rank], channels = images_[rank + 1];
  std::int64_t start = 0, unit = width, rest = row;
  for (std::size_t d = rank - 1; d > 0; rest /= shape[d], unit *= images_[d--]) {
    const std::int64_t position = source(d - 1, rest % shape[d]);
    if (position < 0 || position >= images_[d]) return;
    start += position * unit;
  }
  start += rest * unit;
  for (std::int64_t column = 0; column < shape[rank]; ++column) {
    if (const std::int64_t x = source(rank - 1, column); x >= 0 && x < width)
      visit((row * shape[rank] + column) * channels, (start + x) * channels);
  }
}

void StagedImages::copy_in(const View& images, const View& staged) const {
  const std::int64_t rows = product(shape, 0, window.rank), per_row = staged.numel / rows;
  parallel_for(rows, per_row, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::fill_n(staged.as<float>() + row * per_row, per_row, 0);
      each_pixel(row, [&](std::int64_t to, std::int64_t from) {
        std::copy_n(images.as<float>() + from, shape[window.rank + 1], staged.as<float>() + to);
      });
    }
  });
}

void StagedImages::sum_back(const View& staged, const View& images) const {
  const std::int64_t count = shape[0], per_image = images.numel / count;
  const std::int64_t rows = product(shape, 1, window.rank), channels = shape[window.rank + 1];
  parallel_for(count, per_image + staged.numel / count, [&](std::int64_t begin, std::int64_t end) {
    std::fill_n(images.as<float>() + begin * per_image, (end - begin) * per_image, 0);
    for (std::int64_t row = begin * rows; row < end * rows; ++row) {
      each_pixel(row, [&](std::int64_t from, std::int64_t to) {
        for (std::int64_t c = 0; c < channels; ++c)
          images.as<float>()[to + c] += staged.as<float>()[from + c];
      });
    }
  });
}

}  // namespace spool::detail::host
