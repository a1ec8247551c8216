#pragma once

#include <spool/tensor.hpp>

#include <string_view>

// Ops that pick, join and rearrange elements. An index tensor has an integer dtype. A negative
// index counts from the end, and one that is out of range throws.

namespace spool {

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
