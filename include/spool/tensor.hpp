#pragma once

#include <spool/detail/operand.hpp>
#include <spool/device.hpp>
#include <spool/dtype.hpp>
#include <spool/generator.hpp>
#include <spool/shape.hpp>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace spool {

namespace detail {
struct TensorImpl;
struct Access;
SPOOL_API void run_in_place(const OpDef& op, const Tensor& target,
                            std::initializer_list<Operand> others);
/// Throws if the temporary on the left of a compound assignment is a copy that `index` made.
SPOOL_API void check_not_gathered(const Tensor& temporary);
}  // namespace detail

struct ValuesAndIndices;
namespace indexing {
struct TensorIndex;
}

/// Options of every function that makes a tensor.
struct TensorOptions {
  std::optional<DType> dtype = {};    ///< Default: `get_default_dtype()`, unless the function says.
  std::optional<Device> device = {};  ///< Default: the CPU; for `*_like`, the model's device.
  bool requires_grad = false;         ///< Make the tensor a leaf of the tape.
  /// The stream that random numbers come from, which these options do not keep alive.
  /// Default: the process's.
  detail::GeneratorReference generator = {};
};

/// Options of `scatter_reduce`.
struct ScatterReduceOptions {
  bool include_self = true;  ///< Whether an element of x counts where others are scattered to.
};

/// Options of `var` and `std`.
struct VarOptions {
  double correction = 1;  ///< Taken from the count before dividing; 0 for a whole population.
  bool keepdim = false;   ///< Keep the folded dimensions, with size 1.
};

/// Options of `Tensor::backward`.
struct BackwardOptions {
  std::optional<bool> retain_graph =
      {};                     ///< Keep the tape for another pass. Default: `create_graph`.
  bool create_graph = false;  ///< Record the pass, so that its gradients have gradients.
};

/// A strided view of memory on a device. Copying a Tensor shares it, as copying a pointer does.
/// A dimension may be negative, counting from the end.
class SPOOL_API Tensor : public detail::Methods<Tensor> {
 public:
  /// An undefined tensor.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {}
  ~Tensor() {
    if (impl_ != nullptr) release();
  }
  /// Rebinds this variable; the elements that it referred to stay as they were.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(impl_, other.impl_);
    return *this;
  }
  /// Assigning to a temporary, as in `x[0] = y`, writes its elements. It throws if nothing else
  /// can see them, as when the temporary is a copy.
  Tensor& operator=(const Tensor& source) && {  // NOLINT(*-unhandled-self-assignment): copy_ does
    check_assignable();
    copy_(source);
    return *this;
  }
  /// Assigning to a temporary, as in `x[0] = 1`, fills it.
  Tensor& operator=(Scalar value) && {
    check_assignable();
    fill_(value);
    return *this;
  }

  /// False for a default-constructed tensor, on which nearly every other method throws.
  bool defined() const { return impl_ != nullptr; }
  /// The size of each dimension.
  const Shape& shape() const&;
  /// A copy, so that it outlives a temporary tensor.
  Shape shape() const&& { return shape(); }
  /// The step, in elements, along each dimension.
  Shape strides() const;
  /// The size of one dimension.
  std::int64_t size(std::int64_t dim) const;
  /// The number of dimensions.
  std::int64_t dim() const;
  /// The number of elements.
  std::int64_t numel() const;
  /// The type of the elements.
  DType dtype() const;
  /// Where the elements live.
  Device device() const;
  /// Whether the elements lie packed in row-major order.
  bool is_contiguous() const;
  /// The address of the first element, on its device. The tape does not see writes through it.
  void* data_ptr() const;
  /// The same, if the dtype is that of T.
  template <class T>
  requires detail::Element<std::remove_const_t<T>> T* data_ptr() const {
    return static_cast<T*>(typed_data_ptr(detail::dtype_of<std::remove_const_t<T>>()));
  }
  /// The dtype and device, for making another tensor with them.
  TensorOptions options() const { return {dtype(), device()}; }

  /// The only element, converted to T.
  template <detail::Number T>
  T item() const {
    return exposed().only_element().to<T>();
  }

  /// All elements in row-major order, converted to T.
  template <detail::Number T>
  std::vector<T> to_vector() const {
    if constexpr (detail::Element<T> && !std::is_same_v<T, bool>) {
      std::vector<T> values = room_for_elements<T>();
      exposed().read(detail::dtype_of<T>(), values.data());
      return values;
    } else {
      if constexpr (std::is_unsigned_v<T> && !std::is_same_v<T, bool>) {
        if (dtype() > int64) {  // As `item` converts: not by way of int64.
          std::vector<T> values = room_for_elements<T>();
          auto next = values.begin();
          for (const Scalar value : to_vector<double>()) *next++ = value.to<T>();
          return values;
        }
      }
      using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
      const auto wide =
          (std::is_same_v<T, bool> ? detach().to(boolean) : *this).template to_vector<Wide>();
      std::vector<T> values = room_for_elements<T>();
      for (std::size_t i = 0; i < wide.size(); ++i) values[i] = static_cast<T>(wide[i]);
      return values;
    }
  }

  /// Casts; gives this tensor itself if it has that dtype.
  Tensor to(DType dtype) const;
  /// Copies to a device; gives this tensor itself if it is there.
  Tensor to(Device device) const;
  /// Moves and casts.
  Tensor to(Device device, DType dtype) const { return to(device).to(dtype); }
  /// Moves and casts to the device and dtype of `other`.
  Tensor type_as(const Tensor& other) const { return to(other.device(), other.dtype()); }
  /// A contiguous copy.
  Tensor clone() const;
  /// This tensor itself if it is contiguous, else a copy.
  Tensor contiguous() const;

  /// Whether ops on this tensor are recorded on the tape.
  bool requires_grad() const;
  /// Makes this tensor a leaf whose gradient `backward` computes, or stops it being one.
  Tensor requires_grad_(bool required = true) const;
  /// False only for the result of a recorded op.
  bool is_leaf() const;
  /// A leaf's accumulated gradient; undefined before the first `backward` that reaches it.
  Tensor grad() const;
  /// Drops the gradient, leaving `grad()` undefined.
  void zero_grad() const;
  /// Replaces a leaf's gradient by one of its shape, dtype and device, or by an undefined tensor.
  void set_grad(const Tensor& gradient) const;
  /// Makes `grad()` collect the gradient of this tensor though it is no leaf.
  void retain_grad() const;
  /// Calls `hook` with this tensor's gradient in each backward pass. If it returns a defined
  /// tensor, that replaces the gradient. Gives a number for `remove_hook`.
  template <std::invocable<const Tensor&> Hook>
  std::size_t register_hook(Hook hook) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Tensor&>>) {
      return add_hook(
          [hook = std::move(hook)](const Tensor& g) mutable { return hook(g), Tensor(); });
    } else {
      return add_hook(std::move(hook));
    }
  }
  /// Undoes a `register_hook`.
  void remove_hook(std::size_t hook) const;
  /// The same memory, off the tape.
  Tensor detach() const;
  /// Points a leaf, and every copy of its handle, at the memory of `data`. Its gradient follows.
  void set_data(const Tensor& data) const;
  /// Adds the gradient of this one-element tensor to `grad()` of each leaf that it depends on.
  void backward(const BackwardOptions& options = {}) const;
  /// As above for any shape, starting from `gradient`.
  void backward(const Tensor& gradient, const BackwardOptions& options = {}) const;

  /// The same elements in another shape, where one size may be -1. A view if the strides allow.
  Tensor reshape(const Shape& shape) const;
  /// As `reshape`, but it throws where that would copy.
  Tensor view(const Shape& shape) const;
  /// A view with `dim` split into `sizes`, of which one may be -1.
  Tensor unflatten(std::int64_t dim, const Shape& sizes) const;
  /// Merges the dimensions from `start_dim` to `end_dim`, as `reshape` would.
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  /// A view with two dimensions swapped.
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  /// A view of a matrix, transposed; a vector or a 0-d tensor stays as it is.
  Tensor t() const;
  /// A view with the last two dimensions swapped.
  Tensor mT() const { return transpose(-2, -1); }
  /// As `view`, in the shape of another tensor.
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  /// As `expand`, to the shape of another tensor.
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  /// A view with the dimensions in the given order.
  Tensor permute(const Shape& dims) const;
  /// A view that repeats dimensions of size 1, and may add leading ones; -1 keeps a size.
  Tensor expand(const Shape& shape) const;
  /// A view without those of `dims` that have size 1.
  Tensor squeeze(const Dims& dims = {}) const;
  /// A view with a new dimension of size 1.
  Tensor unsqueeze(std::int64_t dim) const;
  /// A view of position `index` along `dim`, without that dimension.
  Tensor select(std::int64_t dim, std::int64_t index) const;
  /// A view of Python's `start:stop:step` along `dim`; the step is positive.
  Tensor slice(std::int64_t dim, std::int64_t start = 0,
               std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
               std::int64_t step = 1) const;
  /// A view of `length` positions from `start` on, which must all be there.
  Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  /// A view of each position along `dim`, without that dimension.
  std::vector<Tensor> unbind(std::int64_t dim = 0) const;
  /// NumPy's `x[indices]`. It is a view unless there is a tensor, or a negative step, among them.
  Tensor index(const std::vector<indexing::TensorIndex>& indices) const;
  /// A view of the elements `[i, i + offset]` of two dimensions, as a new last dimension.
  Tensor diagonal(std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1) const;
  /// As `select(0, index)`.
  Tensor operator[](std::int64_t index) const { return select(0, index); }

  /// @name As above. The part of a temporary remembers if `=` on it would reach nobody.
  /// @{
  // Templates, so that the functions above need no & and keep their types.
  template <class = void>
  Tensor select(std::int64_t dim, std::int64_t index) && {
    const bool unseen = is_unseen();
    return as_part(unseen, std::as_const(*this).select(dim, index));
  }
  template <class = void>
  Tensor slice(std::int64_t dim, std::int64_t start = 0,
               std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
               std::int64_t step = 1) && {
    const bool unseen = is_unseen();
    return as_part(unseen, std::as_const(*this).slice(dim, start, stop, step));
  }
  template <class = void>
  Tensor diagonal(std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1) && {
    const bool unseen = is_unseen();
    return as_part(unseen, std::as_const(*this).diagonal(offset, dim1, dim2));
  }
  template <class = void>
  Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) && {
    const bool unseen = is_unseen();
    return as_part(unseen, std::as_const(*this).narrow(dim, start, length));
  }
  template <class = void>
  Tensor index(const std::vector<indexing::TensorIndex>& indices) && {
    const bool unseen = is_unseen();
    return as_part(unseen, std::as_const(*this).index(indices));
  }
  template <class = void>
  Tensor operator[](std::int64_t index) && {
    return std::move(*this).select(0, index);
  }
  /// @}

  /// Writes `source`, broadcast, cast and moved to this device as needed.
  Tensor copy_(const Tensor& source) const;
  /// Writes `value` to every element.
  Tensor fill_(Scalar value) const;
  /// Writes zero to every element.
  Tensor zero_() const { return fill_(0); }

  /// Writes `value` where the boolean `mask` is true.
  Tensor masked_fill_(const Tensor& mask, const detail::Operand& value) const;
  /// NumPy's `x[indices] = values`, for a number or a tensor that broadcasts. Of repeated positions
  /// the last wins, or with `accumulate` all are added to what is there.
  Tensor index_put_(const std::vector<indexing::TensorIndex>& indices,
                    const detail::Operand& values, bool accumulate = false) const;
  /// @name The functions of indexing.hpp, in place.
  /// @{
  Tensor scatter_(std::int64_t dim, const Tensor& index, const detail::Operand& source) const;
  Tensor scatter_add_(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_add_(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_copy_(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_fill_(std::int64_t dim, const Tensor& index, const detail::Operand& value) const;
  /// @}

  /// @name The ops of elementwise.hpp, in place. Each returns this tensor.
  /// @{
  Tensor add_(const detail::Operand& y) const { return update<"add">(y); }
  Tensor sub_(const detail::Operand& y) const { return update<"sub">(y); }
  Tensor mul_(const detail::Operand& y) const { return update<"mul">(y); }
  Tensor div_(const detail::Operand& y) const { return update<"div">(y); }
  Tensor floor_divide_(const detail::Operand& y) const { return update<"floor_divide">(y); }
  Tensor remainder_(const detail::Operand& y) const { return update<"remainder">(y); }
  Tensor pow_(const detail::Operand& y) const {
    detail::run_in_place(detail::power_op(y), *this, {y});
    return *this;
  }
  Tensor clamp_(const detail::Operand& min, const detail::Operand& max) const {
    return update<"clamp">(min, max);
  }
  Tensor clamp_min_(const detail::Operand& min) const { return update<"clamp_min">(min); }
  Tensor clamp_max_(const detail::Operand& max) const { return update<"clamp_max">(max); }
  Tensor lerp_(const detail::Operand& y, const detail::Operand& weight) const {
    return update<"lerp">(y, weight);
  }
  Tensor floor_() const { return update<"floor">(); }
  Tensor ceil_() const { return update<"ceil">(); }
  Tensor round_() const { return update<"round">(); }
  Tensor trunc_() const { return update<"trunc">(); }
  Tensor sign_() const { return update<"sign">(); }
  Tensor square_() const { return update<"square">(); }
  Tensor reciprocal_() const { return update<"reciprocal">(); }
  Tensor rsqrt_() const { return update<"rsqrt">(); }
  Tensor sin_() const { return update<"sin">(); }
  Tensor cos_() const { return update<"cos">(); }
  Tensor neg_() const { return update<"neg">(); }
  Tensor abs_() const { return update<"abs">(); }
  Tensor exp_() const { return update<"exp">(); }
  Tensor log_() const { return update<"log">(); }
  Tensor sqrt_() const { return update<"sqrt">(); }
  Tensor tanh_() const { return update<"tanh">(); }
  Tensor sigmoid_() const { return update<"sigmoid">(); }
  Tensor relu_() const { return update<"relu">(); }
  /// @}

  /// @name The functions of reductions.hpp, functional.hpp and indexing.hpp, as methods.
  /// @{
  Tensor sum(const Dims& dims = {}, bool keepdim = false) const;
  Tensor mean(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amax(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amin(const Dims& dims = {}, bool keepdim = false) const;
  Tensor any(const Dims& dims = {}, bool keepdim = false) const;
  Tensor all(const Dims& dims = {}, bool keepdim = false) const;
  Tensor logsumexp(const Dims& dims = {}, bool keepdim = false) const;
  Tensor argmax(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  Tensor argmin(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
  Tensor prod(const Dims& dims = {}, bool keepdim = false) const;
  Tensor var(const Dims& dims = {}, const VarOptions& options = {}) const;
  Tensor std(const Dims& dims = {}, const VarOptions& options = {}) const;
  Tensor norm(double p = 2, const Dims& dims = {}, bool keepdim = false) const;
  Tensor max() const;
  Tensor min() const;
  ValuesAndIndices max(std::int64_t dim, bool keepdim = false) const;
  ValuesAndIndices min(std::int64_t dim, bool keepdim = false) const;
  void max(std::floating_point auto bound) const = delete;
  void min(std::floating_point auto bound) const = delete;
  Tensor cumsum(std::int64_t dim) const;
  ValuesAndIndices sort(std::int64_t dim = -1, bool descending = false) const;
  Tensor argsort(std::int64_t dim = -1, bool descending = false) const;
  ValuesAndIndices topk(std::int64_t k, std::int64_t dim = -1, bool largest = true) const;
  std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
  std::vector<Tensor> split(const std::vector<std::int64_t>& sizes, std::int64_t dim = 0) const;
  std::vector<Tensor> chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  Tensor repeat(const Shape& repeats) const;
  Tensor flip(const Dims& dims) const;
  Tensor tril(std::int64_t diagonal = 0) const;
  Tensor triu(std::int64_t diagonal = 0) const;
  Tensor gather(std::int64_t dim, const Tensor& index) const;
  Tensor scatter_add(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor masked_fill(const Tensor& mask, const detail::Operand& value) const;
  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;
  Tensor matmul(const Tensor& other) const;
  Tensor index_select(std::int64_t dim, const Tensor& index) const;
  Tensor softmax(std::int64_t dim) const;
  Tensor log_softmax(std::int64_t dim) const;
  Tensor scatter(std::int64_t dim, const Tensor& index, const detail::Operand& source) const;
  Tensor scatter_reduce(std::int64_t dim, const Tensor& index, const Tensor& source,
                        std::string_view reduce, const ScatterReduceOptions& options = {}) const;
  Tensor index_add(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_copy(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_fill(std::int64_t dim, const Tensor& index, const detail::Operand& value) const;
  Tensor roll(const Dims& shifts, const Dims& dims = {}) const;
  Tensor repeat_interleave(std::int64_t repeats, std::optional<std::int64_t> dim = {}) const;
  Tensor repeat_interleave(const Tensor& repeats, std::optional<std::int64_t> dim = {}) const;
  Tensor cumprod(std::int64_t dim) const;
  Tensor dot(const Tensor& other) const;
  Tensor diag(std::int64_t diagonal = 0) const;
  Tensor trace() const;
  Tensor multinomial(std::int64_t num_samples, bool replacement = false) const;
  /// @}

 private:
  friend struct detail::Access;

  void release() noexcept;
  std::size_t add_hook(std::function<Tensor(const Tensor&)> hook) const;
  template <class T>
  std::vector<T> room_for_elements() const {
    try {
      return std::vector<T>(static_cast<std::size_t>(numel()));
    } catch (const std::bad_alloc&) {
      empty_cache(cpu);
      return std::vector<T>(static_cast<std::size_t>(numel()));
    }
  }
  void check_assignable() const;
  /// Whether the elements are seen only through this handle and its history.
  bool is_unseen() const;
  /// Gives `part`, which remembers if it is of a temporary that nothing else sees.
  static Tensor as_part(bool is_of_unseen, Tensor part);
  Tensor exposed() const;
  void* typed_data_ptr(DType dtype) const;
  Scalar only_element() const;
  void read(DType dtype, void* destination) const;

  template <detail::Name name>
  Tensor update(const auto&... others) const {
    detail::run_in_place(detail::builtin<name>(), *this, {others...});
    return *this;
  }

  detail::TensorImpl* impl_ = nullptr;
};

/// Elements that an op picked along a dimension, and their int64 positions in it.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// Prints the values, elided when there are over 1,000, then the shape, dtype and device.
SPOOL_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace spool
