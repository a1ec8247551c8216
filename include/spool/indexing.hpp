#pragma once

#include <spool/tensor.hpp>

#include <string_view>
#include <variant>

// Ops that pick, join and rearrange elements. An index tensor has an integer dtype. A negative
// index counts from the end, and one that is out of range throws.

namespace spool {

/// What `Tensor::index` takes.
namespace indexing {

// X11 has a macro of this name.
#pragma push_macro("None")
#undef None
/// A new dimension of size 1; or in a Slice, the usual value.
inline constexpr std::nullopt_t None = std::nullopt;
#pragma pop_macro("None")

/// The type of `Ellipsis`.
struct EllipsisType {};
/// All the dimensions that the other indices leave.
inline constexpr EllipsisType Ellipsis;

/// Python's `start:stop:step`.
struct Slice {
  explicit Slice(std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
                 std::optional<std::int64_t> step = {})
      : start(start), stop(stop), step(step.value_or(1)) {}

  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step;
};

/// An integer, a Slice, None, Ellipsis, a tensor of integers, or a boolean mask.
struct TensorIndex {
  template <std::integral T>
  requires(!std::same_as<T, bool>) TensorIndex(T position)
      : value(static_cast<std::int64_t>(position)) {}
  TensorIndex(const Slice& slice) : value(slice) {}
  TensorIndex(std::nullopt_t none) : value(none) {}
  TensorIndex(EllipsisType ellipsis) : value(ellipsis) {}
  TensorIndex(Tensor tensor) : value(std::move(tensor)) {}

  std::variant<std::int64_t, Slice, std::nullopt_t, EllipsisType, Tensor> value;
};

}  // namespace indexing

/// Joins tensors along `dim`, in their promoted dtype.
SPOOL_API Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
SPOOL_API Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Views of `size` positions each along `dim`; the last may be shorter.
SPOOL_API std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim = 0);
/// Views of the given sizes, which add up to that of `dim`.
SPOOL_API std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes,
                                    std::int64_t dim = 0);
/// `split` by the least size that gives at most `chunks` views.
SPOOL_API std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0);
/// Tiles x the given number of times along each dimension. Extra counts add leading dimensions.
SPOOL_API Tensor repeat(const Tensor& x, const Shape& repeats);
/// A copy with the order of `dims` reversed.
SPOOL_API Tensor flip(const Tensor& x, const Dims& dims);
/// Moves the elements on by `shifts` along `dims`, and those at the end round to the start. With no
/// `dims`, along the flattened tensor.
SPOOL_YIELDING_API Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});
/// Each position along `dim`, or of the flattened tensor, so many times in a row.
SPOOL_YIELDING_API Tensor repeat_interleave(const Tensor& x, std::int64_t repeats,
                                            std::optional<std::int64_t> dim = {});
/// The same with a count for each position. On a GPU it waits for their sum.
SPOOL_YIELDING_API Tensor repeat_interleave(const Tensor& x, const Tensor& repeats,
                                            std::optional<std::int64_t> dim = {});

/// Options of `meshgrid`.
struct MeshgridOptions {
  std::string_view indexing = "ij";  ///< Or "xy", which swaps the first two dimensions.
};

/// Each vector as a view with a dimension for each, in which it varies along its own.
SPOOL_YIELDING_API std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors,
                                                const MeshgridOptions& options = {});
/// The matrix that has a vector on that diagonal; or a copy of that diagonal of a matrix.
SPOOL_YIELDING_API Tensor diag(const Tensor& x, std::int64_t diagonal = 0);

/// Options of `pad`.
struct PadOptions {
  std::string_view mode = "constant";  ///< Or "reflect", "replicate" or "circular".
  Scalar value = 0;                    ///< What "constant" pads with.
};

/// `amounts` has a pair, before and after, for the last dimension, then for the one before it, and
/// so on. A negative amount crops.
SPOOL_API Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
                     const PadOptions& options = {});
/// Each matrix, with zeros above a diagonal; 1 is the one above the main diagonal.
SPOOL_API Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
/// Each matrix, with zeros below a diagonal.
SPOOL_API Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// The slices of x along `dim` that the vector `index` lists.
SPOOL_API Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index);
/// For `dim` 1, out[i][j] = x[i][index[i][j]], and likewise for others.
SPOOL_API Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);
/// A copy of x in which, for `dim` 1, out[i][index[i][j]] += source[i][j].
SPOOL_API Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index,
                             const Tensor& source);
/// The same with `=`, from a tensor or a number. Of repeated positions the last wins, and it alone
/// gets a gradient.
SPOOL_YIELDING_API Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index,
                                  const detail::Operand& source);
/// The same with the "sum", "prod", "mean", "amax" or "amin" of all that meet in one position.
SPOOL_YIELDING_API Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index,
                                         const Tensor& source, std::string_view reduce,
                                         const ScatterReduceOptions& options = {});
/// @name A copy of x whose slices along `dim`, as the vector `index` lists them, are added to,
/// replaced or filled
/// @{
SPOOL_YIELDING_API Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index,
                                    const Tensor& source);
SPOOL_YIELDING_API Tensor index_copy(const Tensor& x, std::int64_t dim, const Tensor& index,
                                     const Tensor& source);
SPOOL_YIELDING_API Tensor index_fill(const Tensor& x, std::int64_t dim, const Tensor& index,
                                     const detail::Operand& value);
/// @}
/// x, with `value`, a number or a tensor, where the boolean `mask` is true.
SPOOL_API Tensor masked_fill(const Tensor& x, const Tensor& mask, const detail::Operand& value);
/// A vector of the elements where the boolean `mask` is true. On a GPU it waits for their count.
SPOOL_API Tensor masked_select(const Tensor& x, const Tensor& mask);
/// The int64 coordinates of each non-zero element, one to a row. On a GPU it waits for their count.
SPOOL_API Tensor nonzero(const Tensor& x);
/// int64, with a new last dimension that is 1 at each label. With -1, the greatest label is the
/// last.
SPOOL_API Tensor one_hot(const Tensor& labels, std::int64_t num_classes = -1);

}  // namespace spool
