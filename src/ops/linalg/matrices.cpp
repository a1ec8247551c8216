#include "ops/linalg/matrices.hpp"

namespace spool::detail {

Shape batch_and(const Tensor& a, const Shape& last) {
  Shape shape = erased(erased(a.shape(), a.dim() - 1), a.dim() - 2);
  for (const std::int64_t size : last) shape.push_back(size);
  return shape;
}

View as_batch(const Tensor& x, std::size_t kept) {
  const View& view = impl(x);
  const std::size_t leading = view.rank() - kept;
  Shape shape{product(view.shape, 0, leading)};
  for (std::size_t d = leading; d < view.rank(); ++d) shape.push_back(view.shape[d]);
  return view.repacked(shape);
}

Expr depth_below_diagonal(const Tensor& a) {
  const Tensor positions = arange(a.size(-1), {int32, a.device()});
  return (Expr(0) + positions.unsqueeze(1)) - positions;
}

void check_matrices(std::string_view op, const Tensor& a) {
  check_dtype(op, impl(a, op).dtype, factorable_types);
  if (a.dim() < 2) fail(op, "shape ", a.shape(), " is not that of a matrix, or a batch of them");
  if (std::max(a.size(-1), a.size(-2)) > INT32_MAX)
    fail(op, "shape ", a.shape(), " has a side of 2^31 or more");
}

void check_square(std::string_view op, const Tensor& a) {
  check_matrices(op, a);
  if (a.size(-1) != a.size(-2)) fail(op, "the matrices of shape ", a.shape(), " are not square");
}

void check_status(std::string_view op, const Tensor& status,
                  const std::function<std::string(std::int64_t)>& problem) {
  const Tensor all = with_all_samples(status);
  if (all.numel() == 0 || !all.any().item<bool>()) return;
  auto position = (all != 0).to(uint8).argmax().item<std::int64_t>();
  const auto code = all.flatten()[position].item<std::int64_t>();
  Shape place = all.shape();
  for (std::size_t d = place.size(); d-- > 0;) {
    place[d] = position % all.shape()[d];
    position /= all.shape()[d];
  }
  if (place.empty()) fail(op, "the matrix ", problem(code));
  if (place.size() == 1) fail(op, "matrix ", place[0], " of the batch ", problem(code));
  fail(op, "matrix ", place, " of the batch ", problem(code));
}

Tensor Factorization::run(Factors method) const {
  Tensor status = allocate(batch_and(matrices), int32, matrices.device());
  std::array<View, 4> views;
  const auto optional = [&](std::size_t k, const Tensor& x, std::size_t kept) -> const View* {
    return x.defined() ? &(views[k] = as_batch(x, kept)) : nullptr;
  };
  launch(task::Factorize{method, as_batch(matrices, 2), as_batch(status, 0), optional(0, sides, 2),
                         optional(1, values, 1), optional(2, left, 2), optional(3, right, 2)});
  return status;
}

bool is_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.shape() == batch_and(a, {a.size(-2)});
}

void check_sides(std::string_view op, const Tensor& a, const Tensor& b, const Tensor& given) {
  check_alike(op, a, b);
  if (b.dim() < 2 || b.size(-2) != a.size(-2) || !batches_broadcast(a.shape(), b.shape()))
    fail(op, "right sides of shape ", given.shape(), " do not match matrices of shape ", a.shape());
}

}  // namespace spool::detail
