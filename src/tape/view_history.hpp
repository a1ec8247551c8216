#pragma once

#include "tape/tensor_impl.hpp"

// How views, and writes in place, keep a tensor's history right.

namespace spool::detail {

/// A tensor on `view`, which is part of `source`, with no history yet.
Tensor make_view(const Tensor& source, View view);
/// For a view of a temporary. The caller sees a new tensor, so the rules for writing through a view
/// must not apply to it.
Tensor as_result(Tensor view);

/// Whether the tape has to know of a write to `target`, whatever is written.
bool write_changes_history(TensorImpl& target);
/// Throws unless an in-place op on `target` can be recorded.
void check_rewritable(std::string_view op, TensorImpl& target);
/// After `target` was written: makes `value`, which has its shape, the history of its elements.
void rewrite_history(const Tensor& target, const Edge& value);

}  // namespace spool::detail
