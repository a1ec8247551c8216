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

}  // namespace spool
