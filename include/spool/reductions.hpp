#pragma once

#include <spool/tensor.hpp>

#include <cstdint>
#include <optional>

// Each reduction folds `dims`, or every dimension if none is given. With `keepdim` they stay, with
// size 1.

namespace spool {

/// The sum. Integers and booleans give int64.
SPOOL_API Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The mean of real or complex elements.
SPOOL_API Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The greatest element. NaN propagates, and ties share the gradient evenly.
SPOOL_API Tensor amax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The least element. NaN propagates, and ties share the gradient evenly.
SPOOL_API Tensor amin(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// Whether some element is non-zero.
SPOOL_API Tensor any(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// Whether every element is non-zero.
SPOOL_API Tensor all(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// log(sum(exp(x))), without overflow.
SPOOL_API Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The position of the first greatest element, or first NaN, along `dim` or in the flattened
/// tensor.
SPOOL_API Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = {},
                        bool keepdim = false);
/// As `argmax`, for the least element.
SPOOL_API Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = {},
                        bool keepdim = false);
/// The product. Integers and booleans give int64.
SPOOL_API Tensor prod(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The variance.
SPOOL_API Tensor var(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});
/// The standard deviation. Where it is zero, so is its gradient.
SPOOL_API Tensor std(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});
/// The p-norm of the elements as a vector; p may be 0 or infinite. At zero its gradient is zero.
SPOOL_API Tensor norm(const Tensor& x, double p = 2, const Dims& dims = {}, bool keepdim = false);

/// `amax` of all elements.
SPOOL_API Tensor max(const Tensor& x);
/// `amin` of all elements.
SPOOL_API Tensor min(const Tensor& x);
/// The elements that `argmax` finds, which alone get the gradient.
SPOOL_API ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keepdim = false);
/// The elements that `argmin` finds, which alone get the gradient.
SPOOL_API ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keepdim = false);
/// @name A real number is no dimension: use `maximum` or `minimum`.
/// @{
void max(const Tensor& x, std::floating_point auto bound) = delete;
void min(const Tensor& x, std::floating_point auto bound) = delete;
/// @}

/// The running sum along `dim`. Integers and booleans give int64.
SPOOL_API Tensor cumsum(const Tensor& x, std::int64_t dim);
/// The running product along `dim`. Integers and booleans give int64.
SPOOL_YIELDING_API Tensor cumprod(const Tensor& x, std::int64_t dim);
/// Each element less the one before it along `dim`, `n` times over, after joining on any ends.
SPOOL_YIELDING_API Tensor diff(const Tensor& x, std::int64_t n = 1, std::int64_t dim = -1,
                               const Tensor& prepend = {}, const Tensor& append = {});
/// How often each of 0, 1, 2... is in a vector of integers, or the sum of its `weights`. On a GPU
/// it waits for the greatest.
SPOOL_YIELDING_API Tensor bincount(const Tensor& x, const Tensor& weights = {},
                                   std::int64_t minlength = 0);

/// Options of `searchsorted`.
struct SearchSortedOptions {
  bool right = false;  ///< Place a value after its equals, not before them.
};

/// The int64 position at which each value would go into a rising vector; or, if `sorted` has more
/// dimensions, into its row of that.
SPOOL_YIELDING_API Tensor searchsorted(const Tensor& sorted, const Tensor& values,
                                       const SearchSortedOptions& options = {});
/// Sorts along `dim`. Equal elements keep their order, and NaN is greater than all else.
SPOOL_API ValuesAndIndices sort(const Tensor& x, std::int64_t dim = -1, bool descending = false);
/// The indices of `sort`.
SPOOL_API Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false);
/// The first k of `sort`, by default from the greatest down.
SPOOL_API ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1,
                                bool largest = true);

/// @name Ragged batches
/// Row i of the result folds rows `offsets[i]` to `offsets[i + 1]` of `values`. The integer offsets
/// run from 0 to the number of rows. An empty segment gives 0, NaN, and the dtype's least value.
/// @{
SPOOL_API Tensor segment_sum(const Tensor& values, const Tensor& offsets);
SPOOL_API Tensor segment_mean(const Tensor& values, const Tensor& offsets);
SPOOL_API Tensor segment_max(const Tensor& values, const Tensor& offsets);
/// @}

}  // namespace spool
