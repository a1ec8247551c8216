#pragma once

#include <spool/error.hpp>
#include <spool/tensor.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

namespace spool {

namespace detail {

/// A number, or nested braces of numbers.
struct SPOOL_API Literal {
  template <Number T>
  Literal(T value) : values{Scalar(value)} {}
  Literal(std::initializer_list<Literal> rows);

  Shape shape;
  std::vector<Scalar> values;
};

SPOOL_API Tensor from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                           const TensorOptions& options);

/// Strides that cannot be mistaken for options, as empty braces would be.
struct Strides {
  template <std::integral... T>
  requires(sizeof...(T) != 0) Strides(T... each) : values{static_cast<std::int64_t>(each)...} {}
  template <std::convertible_to<Shape> List>
  Strides(const List& list) : values(list) {}

  Shape values;
};

/// What `from_blob` was told of the memory, but for the shape and options.
struct Blob {
  const void* data;
  bool is_const;
  std::optional<DType> element = {};
  std::optional<Shape> strides = {};
  std::function<void()> deleter = {};
};

SPOOL_API Tensor borrow(Blob blob, const Shape& shape, const TensorOptions& options);

/// The type of which T is an array, of any rank; else T itself.
template <class T>
struct Innermost : std::type_identity<T> {};
template <class T, std::size_t N>
struct Innermost<T[N]> : Innermost<T> {};  // NOLINT(*-avoid-c-arrays)
template <class T, std::size_t N>
struct Innermost<std::array<T, N>> : Innermost<T> {};

template <class T>
Blob blob_of(T* data, const TensorOptions& options, std::optional<Shape> strides = {},
             std::function<void()> deleter = {}) {
  using Inner = typename Innermost<std::remove_const_t<T>>::type;
  Blob blob{data, std::is_const_v<T>, {}, std::move(strides), std::move(deleter)};
  if constexpr (Element<Inner>) {
    if (std::is_same_v<const Inner, const T> || !options.dtype) blob.element = dtype_of<Inner>();
  } else if (!std::is_void_v<Inner> && !std::is_same_v<Inner, std::byte> && !options.dtype) {
    throw Error("from_blob: the pointer's type has no dtype; give one, as in {.dtype = int64}");
  }
  return blob;
}

/// The deleter may be one that can only be moved.
template <class T, class Deleter>
std::function<void()> deleting(T* data, Deleter deleter) {
  return [data, shared = std::make_shared<Deleter>(std::move(deleter))] { (*shared)(data); };
}

template <class List>
using ElementIn = std::remove_cvref_t<decltype(*std::data(std::declval<const List&>()))>;

/// Any list that lies in one piece of memory, but for a vector.
template <class List>
concept Contiguous =
    Element<ElementIn<List>> && !std::is_same_v<List, std::vector<ElementIn<List>>>;

}  // namespace detail

/// From a number or nested braces. Integers give int64, and others follow the default dtype.
SPOOL_API Tensor tensor(const detail::Literal& values, const TensorOptions& options = {});

/// Copies `values` into the given shape. The dtype defaults to that of T.
template <detail::Element T>
Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                   const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::from_host(bytes.data(), bytes.size(), boolean, shape, options);
  } else {
    return detail::from_host(values.data(), values.size(), detail::dtype_of<T>(), shape, options);
  }
}

/// Copies `values` into one dimension.
template <detail::Element T>
Tensor from_vector(const std::vector<T>& values) {
  return from_vector(values, {static_cast<std::int64_t>(values.size())});
}

/// @name The same for a span or an array
/// @{
template <detail::Contiguous List>
Tensor from_vector(const List& values, const Shape& shape, const TensorOptions& options = {}) {
  return detail::from_host(std::data(values), std::size(values),
                           detail::dtype_of<detail::ElementIn<List>>(), shape, options);
}
template <detail::Contiguous List>
Tensor from_vector(const List& values) {
  return from_vector(values, {static_cast<std::int64_t>(std::size(values))});
}
/// @}

/// A vector of `values`, in the dtype that they would have in braces. `from_vector` keeps that of
/// T.
template <detail::Element T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  return from_vector(
      values, {static_cast<std::int64_t>(values.size())},
      {options.dtype.value_or(tensor(T()).dtype()), options.device, options.requires_grad});
}

/// Views contiguous memory of the caller's, which must outlive the tensor and any tape that saved
/// it. The dtype defaults to that of T or its elements, and to float32 for `void` and `std::byte`.
/// For any other T, such as a struct, it must be given. If T is const, in-place ops refuse it.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const TensorOptions& options = {}) {
  return detail::borrow(detail::blob_of(data, options), shape, options);
}

/// The same with strides, which count elements and are not negative.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const detail::Strides& strides,
                 const TensorOptions& options = {}) {
  return detail::borrow(detail::blob_of(data, options, strides.values), shape, options);
}

/// @name The same for memory that the tensor takes over
/// `deleter(data)` is called once nothing uses the memory, and must not throw. If `from_blob`
/// throws, the memory stays the caller's.
/// @{
template <class T, std::invocable<T*> Deleter>
Tensor from_blob(T* data, const Shape& shape, Deleter deleter, const TensorOptions& options = {}) {
  return detail::borrow(
      detail::blob_of(data, options, {}, detail::deleting(data, std::move(deleter))), shape,
      options);
}
template <class T, std::invocable<T*> Deleter>
Tensor from_blob(T* data, const Shape& shape, const detail::Strides& strides, Deleter deleter,
                 const TensorOptions& options = {}) {
  return detail::borrow(
      detail::blob_of(data, options, strides.values, detail::deleting(data, std::move(deleter))),
      shape, options);
}
/// @}

/// Elements that are not initialised.
SPOOL_API Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// All zeros.
SPOOL_API Tensor zeros(const Shape& shape, const TensorOptions& options = {});
/// All ones.
SPOOL_API Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// All `value`. The dtype defaults as for `tensor`.
SPOOL_API Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// From `start` by `step` up to, and without, `end`; int64 by default if all three are integers.
SPOOL_API Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});
/// In steps of 1.
SPOOL_API Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
/// From 0, in steps of 1.
SPOOL_API Tensor arange(Scalar end, const TensorOptions& options = {});
/// `steps` evenly spaced values from `start` to `end`, both included.
SPOOL_API Tensor linspace(double start, double end, std::int64_t steps,
                          const TensorOptions& options = {});
/// Ones on the diagonal of a matrix of zeros.
SPOOL_API Tensor eye(std::int64_t height, std::int64_t width, const TensorOptions& options = {});
/// The identity matrix.
SPOOL_API Tensor eye(std::int64_t size, const TensorOptions& options = {});

/// Restarts the process's random stream. All devices and thread counts draw the same bits from it.
SPOOL_API void manual_seed(std::uint64_t seed);
/// Where the random stream stands, as an int64 tensor on the CPU.
SPOOL_API Tensor get_rng_state();
/// Takes the random stream back to a state from `get_rng_state`.
SPOOL_API void set_rng_state(const Tensor& state);
/// Uniform in [0, 1).
SPOOL_API Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Normal, with mean 0 and variance 1.
SPOOL_API Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Integers uniform in [low, high); int64 by default.
SPOOL_API Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
                         const TensorOptions& options = {});
/// 0 to count - 1, shuffled; int64 by default.
SPOOL_API Tensor randperm(std::int64_t count, const TensorOptions& options = {});

/// @name As above, with the shape, and by default the dtype and device, of `model`.
/// @{
SPOOL_API Tensor empty_like(const Tensor& model, const TensorOptions& options = {});
SPOOL_API Tensor zeros_like(const Tensor& model, const TensorOptions& options = {});
SPOOL_API Tensor ones_like(const Tensor& model, const TensorOptions& options = {});
SPOOL_API Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options = {});
SPOOL_API Tensor rand_like(const Tensor& model, const TensorOptions& options = {});
SPOOL_API Tensor randn_like(const Tensor& model, const TensorOptions& options = {});
SPOOL_API Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                              const TensorOptions& options = {});
/// @}

/// @name With a dtype in place of the options
/// @{
// Templates, so that braces still mean options.
Tensor tensor(const detail::Literal& values, std::same_as<DType> auto dtype) {
  return tensor(values, {.dtype = dtype});
}
Tensor empty(const Shape& shape, std::same_as<DType> auto dtype) {
  return empty(shape, {.dtype = dtype});
}
Tensor zeros(const Shape& shape, std::same_as<DType> auto dtype) {
  return zeros(shape, {.dtype = dtype});
}
Tensor ones(const Shape& shape, std::same_as<DType> auto dtype) {
  return ones(shape, {.dtype = dtype});
}
Tensor rand(const Shape& shape, std::same_as<DType> auto dtype) {
  return rand(shape, {.dtype = dtype});
}
Tensor randn(const Shape& shape, std::same_as<DType> auto dtype) {
  return randn(shape, {.dtype = dtype});
}
Tensor full(const Shape& shape, Scalar value, std::same_as<DType> auto dtype) {
  return full(shape, value, {.dtype = dtype});
}
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               std::same_as<DType> auto dtype) {
  return randint(low, high, shape, {.dtype = dtype});
}
Tensor arange(Scalar end, std::same_as<DType> auto dtype) { return arange(end, {.dtype = dtype}); }
Tensor arange(Scalar start, Scalar end, std::same_as<DType> auto dtype) {
  return arange(start, end, {.dtype = dtype});
}
Tensor arange(Scalar start, Scalar end, Scalar step, std::same_as<DType> auto dtype) {
  return arange(start, end, step, {.dtype = dtype});
}
Tensor linspace(double start, double end, std::int64_t steps, std::same_as<DType> auto dtype) {
  return linspace(start, end, steps, {.dtype = dtype});
}
Tensor eye(std::int64_t size, std::same_as<DType> auto dtype) {
  return eye(size, {.dtype = dtype});
}
template <detail::Element T>
Tensor tensor(const std::vector<T>& values, std::same_as<DType> auto dtype) {
  return tensor(values, {.dtype = dtype});
}
Tensor from_blob(auto* data, const Shape& shape, std::same_as<DType> auto dtype) {
  return from_blob(data, shape, TensorOptions{.dtype = dtype});
}
Tensor eye(std::int64_t height, std::int64_t width, std::same_as<DType> auto dtype) {
  return eye(height, width, {.dtype = dtype});
}
Tensor randperm(std::int64_t count, std::same_as<DType> auto dtype) {
  return randperm(count, {.dtype = dtype});
}
Tensor empty_like(const Tensor& model, std::same_as<DType> auto dtype) {
  return empty_like(model, {.dtype = dtype});
}
Tensor rand_like(const Tensor& model, std::same_as<DType> auto dtype) {
  return rand_like(model, {.dtype = dtype});
}
Tensor randn_like(const Tensor& model, std::same_as<DType> auto dtype) {
  return randn_like(model, {.dtype = dtype});
}
Tensor full_like(const Tensor& model, Scalar value, std::same_as<DType> auto dtype) {
  return full_like(model, value, {.dtype = dtype});
}
Tensor zeros_like(const Tensor& model, std::same_as<DType> auto dtype) {
  return zeros_like(model, {.dtype = dtype});
}
Tensor ones_like(const Tensor& model, std::same_as<DType> auto dtype) {
  return ones_like(model, {.dtype = dtype});
}
/// @}

/// Options of `bernoulli` and `multinomial`.
struct SamplingOptions {
  detail::GeneratorReference generator = {};  ///< As in `TensorOptions`.
};

/// 1 with the probability of each element, else 0, in their dtype. On the CPU one that is not from
/// 0 to 1 throws.
SPOOL_YIELDING_API Tensor bernoulli(const Tensor& probabilities,
                                    const SamplingOptions& options = {});
/// For a vector, or each row of a matrix, `num_samples` int64 positions that are drawn in
/// proportion to its weights. On a GPU it waits for a check of those.
SPOOL_YIELDING_API Tensor multinomial(const Tensor& weights, std::int64_t num_samples,
                                      bool replacement = false,
                                      const SamplingOptions& options = {});

}  // namespace spool
