// The products of all samples: one tall one if they share a factor, and else a batch.
#include "backend/batching/operands.hpp"

namespace spool::detail::batching {
namespace {

/// Dimensions `dim` and `dim + 1` as one, if their strides allow it.
std::optional<View> merged(const View& view, std::size_t dim) {
  const std::int64_t outer = view.shape[dim], inner = view.shape[dim + 1];
  if (outer != 1 && inner != 1 && view.strides[dim] != inner * view.strides[dim + 1]) return {};
  Shape shape = erased(view.shape, dim);
  shape[dim] = outer * inner;
  return view.restrided(shape, erased(view.strides, inner == 1 ? dim + 1 : dim));
}

View transposed(const View& batch) {
  return batch.restrided(permuted(batch.shape, {0, 2, 1}), permuted(batch.strides, {0, 2, 1}));
}

View first_of(const View& batch) {
  return batch.restrided({1, batch.shape[1], batch.shape[2]}, batch.strides);
}

/// A batch of matrices as one that has the rows of all.
View tall(const View& batch) {
  const std::optional<View> rows = merged(batch, 0);
  if (rows && MatrixLayout::of(*rows).leading != 0)
    return rows->restrided(inserted(rows->shape, 0, 1), inserted(rows->strides, 0, 0));
  const View packed = new_view(batch.shape, batch.dtype, batch.device);
  copy(batch, packed);
  return packed.repacked({1, batch.shape[0] * batch.shape[1], batch.shape[2]});
}

void multiply(const View& a, const View& b, const View& out, bool accumulate) {
  if (out.contiguous && b.strides[0] == 0)
    return start_task(task::Matmul{tall(a), first_of(b), tall(out), accumulate});
  if (out.contiguous && a.strides[0] == 0 && out.shape[2] == 1)
    return multiply(transposed(b), transposed(a), out.repacked({out.shape[0], 1, out.shape[1]}),
                    accumulate);
  start_task(task::Matmul{a, b, out, accumulate});
}

}  // namespace

bool run_together(const task::Matmul& task, Operands& all) {
  if (task.out.rank() != 3) return false;
  const View a = all.strided(task.a), b = all.strided(task.b);
  const View out = (task.accumulate ? all.updated(task.out) : all.written(task.out))
                       .repacked(inserted(task.out.shape, 0, all.count));
  if (const auto left = merged(a, 0), right = merged(b, 0); left && right) {
    multiply(*left, *right, *merged(out, 0), task.accumulate);
    return true;
  }
  // A call for each sample or for each matrix of one, whichever are fewer.
  const std::size_t dim = out.shape[0] < out.shape[1] ? 0 : 1;
  for (std::int64_t i = 0; i < out.shape[dim]; ++i) {
    const auto part = [&](const View& view) {
      return view.restrided(erased(view.shape, dim), erased(view.strides, dim),
                            i * view.strides[dim]);
    };
    multiply(part(a), part(b), part(out), task.accumulate);
  }
  return true;
}

}  // namespace spool::detail::batching
