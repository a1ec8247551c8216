// Matrix products and convolutions in plain loops, with float64 sums, for when no library can be
// trusted with them.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/product.hpp"

#include <complex>

namespace spool::detail::host {
namespace {

template <class T, class Sum>
void multiply_as(const Product& product) {
  constexpr std::int64_t strip = 64;
  const View &a = product.a, &b = product.b;
  const std::int64_t across = b.strides[2];
  parallel_strips({product.batch * product.m, product.k, product.n}, strip, 4,
                  [&](std::int64_t row, std::int64_t column, std::int64_t width) {
                    const std::int64_t matrix = row / product.m, r = row % product.m;
                    const T* left = a.as<T>() + matrix * a.strides[0] + r * a.strides[1];
                    const T* right = b.as<T>() + matrix * b.strides[0] + column * across;
                    T* out = product.out.as<T>() + matrix * product.out.strides[0] + r * product.n +
                             column;
                    std::array<Sum, strip> sums{};
                    if (product.accumulate) std::copy_n(out, width, sums.begin());
                    for (std::int64_t k = 0; k < product.k; ++k) {
                      const Sum factor = left[k * a.strides[2]];
                      const T* terms = right + k * b.strides[1];
                      for (std::int64_t c = 0; c < width; ++c)
                        sums[c] += factor * Sum(terms[c * across]);
                    }
                    for (std::int64_t c = 0; c < width; ++c) out[c] = static_cast<T>(sums[c]);
                  });
}

/// A range of images and a range of output channels.
struct Share {
  std::int64_t first_image, last_image, first_output, last_output;
};

/// Calls `visit` with the offsets in the input, the weight and the output of each run of channels
/// that meet in a convolution. Its time does not depend on the padding.
template <class Visit>
void each_term(const task::Convolve& task, Share share, const Visit& visit) {
  const auto [input, weight, output] = task.parts;
  const Window& window = task.convolution.window;
  const std::size_t last = window.rank + 1;
  const std::int64_t outputs = weight->shape[0], per_group = outputs / task.convolution.groups;
  const std::int64_t pixels = product(input->shape, 1, last),
                     taps = product(weight->shape, 1, last);
  const std::int64_t places = product(output->shape, 1, last);
  const std::int64_t channels = input->shape[last], depth = weight->shape[last];
  for (std::int64_t at = share.first_image * places; at < share.last_image * places; ++at) {
    const Patch patch(window, input->shape.begin() + 1, window.rank, at);
    for (std::int64_t k = 0; k < patch.count; ++k) {
      const auto [pixel, tap] = patch[k];
      for (std::int64_t o = share.first_output; o < share.last_output; ++o)
        visit((patch.image * pixels + pixel) * channels + o / per_group * depth,
              (o * taps + tap) * depth, at * outputs + o);
    }
  }
}

}  // namespace

void multiply_plainly(const task::Matmul& task) {
  using Wide = std::complex<double>;
  const DType dtype = task.out.dtype;
  if (dtype == float32) multiply_as<float, double>({task});
  if (dtype == float64) multiply_as<double, double>({task});
  if (dtype == complex64) multiply_as<std::complex<float>, Wide>({task});
  if (dtype == complex128) multiply_as<Wide, Wide>({task});
}

void convolve_plainly(const task::Convolve& task) {
  const Convolution::Part part = task.missing;
  const View &input = *task.parts[0], &weight = *task.parts[1], &output = *task.parts[2];
  const View& target = *task.parts[part];
  const Ref<Storage> room =
      Storage::allocate(cpu_backend().allocator(), target.numel * sizeof(double));
  auto* const sums = reinterpret_cast<double*>(room->data());
  std::fill_n(sums, target.numel, 0);
  const float *x = input.as<float>(), *w = weight.as<float>(), *y = output.as<float>();
  const std::int64_t images = input.shape[0], outputs = weight.shape[0],
                     channels = weight.shape[weight.rank() - 1];
  const auto add_terms = [&](std::int64_t in, std::int64_t tap, std::int64_t out) {
    if (part == Convolution::output) {
      double sum = 0;
      for (std::int64_t c = 0; c < channels; ++c) sum += double{x[in + c]} * w[tap + c];
      sums[out] += sum;
    } else {
      double* totals = sums + (part == Convolution::input ? in : tap);
      const float* factors = part == Convolution::input ? w + tap : x + in;
      for (std::int64_t c = 0; c < channels; ++c) totals[c] += double{y[out]} * factors[c];
    }
  };
  // No two threads may add to one sum.
  const bool by_output = part == Convolution::weight;
  const std::int64_t count = by_output ? outputs : images;
  parallel_for(count, output.numel / count * (weight.numel / outputs),
               [&](std::int64_t begin, std::int64_t end) {
                 each_term(task,
                           by_output ? Share{0, images, begin, end} : Share{begin, end, 0, outputs},
                           add_terms);
               });
  std::copy_n(sums, target.numel, target.as<float>());
}

}  // namespace spool::detail::host
