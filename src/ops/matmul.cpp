#include "ops/matmul.hpp"

#include "core/iteration.hpp"
#include "ops/family.hpp"
#include "tape/mapping.hpp"

namespace spool {

using namespace detail;

namespace {

Shape batch_of(const Shape& shape) {
  return erased(erased(shape, shape.size() - 1), shape.size() - 2);
}

Shape batch_of(const Tensor& a, const Tensor& b) {
  return broadcast("matmul", batch_of(a.shape()), batch_of(b.shape()));
}

Shape with_matrix(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

std::array<std::pair<std::int64_t, std::int64_t>, 2> halves_of(std::int64_t size) {
  return {{{0, size / 2}, {size / 2, size}}};
}

Tensor conjugate(const Tensor& x) { return is_complex(x.dtype()) ? conj(x) : x; }
Tensor adjoint(const Tensor& x) { return conjugate(x).transpose(-1, -2); }

/// x, or a copy if BLAS cannot take its strides.
Tensor for_blas(const Tensor& x) { return MatrixLayout::of(impl(x)).leading != 0 ? x : x.clone(); }

/// Whether the matrices of an operand all start at multiples of 16 bytes.
bool has_aligned_matrices(const View& view, const Iteration& loops, std::size_t operand) {
  std::int64_t strides = 0;
  for (std::size_t d = 0; d < loops.rank(); ++d) strides |= loops.stride(operand, d);
  return (strides * element_size(view.dtype) | reinterpret_cast<std::intptr_t>(view.data)) % 16 ==
         0;
}

/// One task for each run of matrices that lie evenly spaced in all three views, or where launches
/// are dear for each grid of them.
void multiply_batches(const View& a, const View& b, const View& out, bool accumulate) {
  const std::array wholes{&out, &a, &b};
  std::array<View, 3> batches;
  for (std::size_t i = 0; i < 3; ++i)
    batches[i] = wholes[i]->restrided(batch_of(wholes[i]->shape), batch_of(wholes[i]->strides));
  const Iteration loops(batches[0].shape,
                        std::array<const View*, 3>{batches.data(), &batches[1], &batches[2]});
  bool in_grids = queues_tasks(out.device) && loops.size(1) > 2;
  for (std::size_t i = 0; i < 3; ++i)
    in_grids = in_grids && !is_batched(*wholes[i]) && has_aligned_matrices(*wholes[i], loops, i);
  const std::int64_t grid = in_grids ? loops.size(1) : 1;
  for (std::int64_t run = 0; run < batches[0].numel / loops.size(0); run += grid) {
    std::array<View, 3> part;
    for (std::size_t i = 0; i < 3; ++i) {
      std::int64_t offset = 0;
      for (std::int64_t rest = run, d = 1; rest != 0; rest /= loops.size(d++))
        offset += rest % loops.size(d) * loops.stride(i, d);
      const std::int64_t* size = wholes[i]->shape.end() - 2;
      const std::int64_t* stride = wholes[i]->strides.end() - 2;
      const Shape shape{loops.size(0), size[0], size[1]},
          strides{loops.stride(i, 0), stride[0], stride[1]};
      part[i] = in_grids ? wholes[i]->restrided(inserted(shape, 0, grid),
                                                inserted(strides, 0, loops.stride(i, 1)), offset)
                         : wholes[i]->restrided(shape, strides, offset);
    }
    launch(task::Matmul{part[1], part[2], part[0], accumulate});
  }
}

/// out += the sum of a * b along their last dimension, in blocks that stay in the cache. The two
/// have one shape, and `out` has it with a last size of 1.
void add_dot_products(const Tensor& a, const Tensor& b, const Tensor& out) {
  const auto add = fuse([](Expr total, Expr part) { return total + part.to(total.dtype()); });
  if (out.numel() == 1)
    return add.assign({out}, out, fuse([](Expr x, Expr y) { return sum(x * y); })(a, b));
  if (a.numel() <= (queues_tasks(a.device()) ? 1 << 24 : 1 << 16))
    return add.assign({out}, out, (a * b).sum(-1, true));
  Shape sizes = a.shape();
  const std::int64_t last = a.dim() - 1;
  sizes[last] /= 64;  // Long sums fill the vectors.
  const std::int64_t d = std::max_element(sizes.begin(), sizes.end()) - sizes.begin();
  for (const auto& [from, to] : halves_of(a.size(d))) {
    add_dot_products(a.slice(d, from, to), b.slice(d, from, to),
                     d == last ? out : out.slice(d, from, to));
  }
}

/// out += a b in elementwise ops, for integers that the device has no good kernel for.
void add_integer_product(const Tensor& a, const Tensor& b, const Tensor& out) {
  const std::int64_t depth = a.size(-1);
  // Each outer product is a launch, which only a large result with long rows repays.
  const bool reads_rows_well = impl(b).strides[b.dim() - 1] == 1 || a.size(-2) >= 16;
  const bool is_wide = out.numel() >= 4096 && out.size(-1) >= 32 && reads_rows_well;
  if (depth > 8 && !is_wide && impl(out).rank() < Shape::max_rank) {
    Shape terms = out.shape();
    terms.push_back(depth);
    return add_dot_products(a.unsqueeze(-2).expand(terms),
                            b.transpose(-1, -2).unsqueeze(-3).expand(terms), out.unsqueeze(-1));
  }
  const auto add_product =
      fuse([](Expr total, Expr column, Expr row) { return total + column * row; });
  for (std::int64_t k = 0; k < depth; ++k)
    add_product.assign({out}, out, a.slice(-1, k, k + 1), b.slice(-2, k, k + 1));
}

/// Whether x is expanded so that BLAS needs a copy, which would dwarf the result.
bool needs_huge_copy(const Tensor& x, const Tensor& out) {
  return x.numel() > std::max<std::int64_t>(1 << 18, out.numel()) && impl(x).repeats() &&
         MatrixLayout::of(impl(x)).leading == 0;
}

}  // namespace

void detail::multiply(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) {
  const GradMode mode(false);
  const View& result = impl(out);
  const std::int64_t depth = a.size(-1);
  if (result.numel == 0) return;
  const bool in_parts = depth > 1 && (needs_huge_copy(a, out) || needs_huge_copy(b, out));
  // The kernels' tiles would be mostly empty.
  const auto [least, most] = std::minmax({a.size(-2), b.size(-1)});
  const bool is_thin = least < 4 && std::max(most, depth) > 12;
  const bool has_kernel = supports<task::Matmul>(result.device, result.dtype);
  // Under vmap a column times a row would be a call of the library for each sample.
  const bool is_outer = depth == 1 && is_batched(impl(a)) && is_batched(impl(b));
  if (is_outer && !accumulate) {
    fuse([](Expr column, Expr row) { return column * row; }).assign({out}, a, b);
  } else if (depth == 0 || is_outer || (is_integer(result.dtype) && (is_thin || !has_kernel))) {
    add_integer_product(a, b, accumulate ? out : out.zero_());
  } else if (!has_kernel || (in_parts && is_narrow(result.dtype))) {
    const Tensor wide =
        accumulate ? out.to(float32) : allocate(result.shape, float32, result.device);
    multiply(cast_keeping_repeats(a, float32), cast_keeping_repeats(b, float32), wide, accumulate);
    out.copy_(wide);
  } else if (in_parts) {
    for (const auto& [from, to] : halves_of(depth))
      multiply(a.slice(-1, from, to), b.slice(-2, from, to), out, accumulate || from != 0);
  } else {
    multiply_batches(impl(for_blas(a)), impl(for_blas(b)), result, accumulate);
  }
}

namespace {

/// Sends left x right to an operand, adding to its gradient in place where that can be done.
void send_product(Input operand, const Tensor& left, const Tensor& right,
                  bool is_transposed = false) {
  const SampleAxes summed = operand.summed_axes();
  if (!summed.empty())
    return operand.send_total(
        matmul(samples_into(left, summed, -1), samples_into(right, summed, -2)));
  if (left.dim() == 2 && right.dim() == 2) {
    const Tensor total = operand.existing_grad();
    if (total.defined() && total.is_contiguous()) return multiply(left, right, total, true);
  }
  // A broadcast operand's gradient is a sum over the batch, of terms that must not be rounded.
  if (is_narrow(left.dtype()) &&
      count_elements(batch_of(operand.shape())) != count_elements(batch_of(left, right)))
    return operand.send(
        sum_to(matmul(widened(left), widened(right)), operand.shape()).to(left.dtype()));
  // The gradient of a transposed operand is made transposed, so that its leaf needs no copy.
  if (is_transposed)
    return operand.send(matmul(right.transpose(-1, -2), left.transpose(-1, -2)).transpose(-1, -2));
  operand.send(matmul(left, right));
}

struct MatrixProduct {
  static constexpr Info info{"matmul", Precision::narrow};
  bool is_a_transposed;
  bool is_b_transposed;

  static Tensor forward(Saver saver, const Tensor& a, const Tensor& b) {
    saver.save(a, saver.needs_grad(b));
    saver.save(b, saver.needs_grad(a));
    Tensor out =
        allocate(with_matrix(batch_of(a, b), a.size(-2), b.size(-1)), a.dtype(), a.device());
    multiply(a, b, out, false);
    return out;
  }
  void backward(const Tensor& g, Input a, Input b) const {
    if (a.needs_grad()) send_product(a, g, adjoint(b.value()), is_a_transposed);
    if (b.needs_grad()) send_product(b, adjoint(a.value()), g, is_b_transposed);
  }
};

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  return apply(
      MatrixProduct{MatrixLayout::of(impl(a)).transposed, MatrixLayout::of(impl(b)).transposed}, a,
      b);
}

/// Of a matrix x.
struct Linear {
  static constexpr Info info{"linear", Precision::narrow};

  static Tensor forward(Saver saver, const Tensor& x, const Tensor& weight, const Tensor& bias) {
    saver.save(x, saver.needs_grad(weight));
    saver.save(weight, saver.needs_grad(x));
    Tensor out = allocate({x.size(0), weight.size(0)}, x.dtype(), x.device());
    if (bias.defined() && bias.shape() == Shape{weight.size(0)} && x.numel() != 0 &&
        out.numel() != 0 && supports<task::BiasedMatmul>(x.device(), x.dtype()) &&
        !is_batched(impl(x)) && !is_batched(impl(weight)) && !is_batched(impl(bias)) &&
        !needs_huge_copy(x, out) && !needs_huge_copy(weight, out)) {
      launch(task::BiasedMatmul{impl(for_blas(x)), impl(for_blas(weight.transpose(0, 1))),
                                impl(bias.contiguous()), impl(out)});
      return out;
    }
    if (bias.defined())
      evaluate_into({cast_kernel(x.dtype(), x.dtype()), std::array{&bias}}, {&out, 1});
    multiply(x, weight.transpose(0, 1), out, bias.defined());
    return out;
  }
  static void backward(const Tensor& grad, Input x, Input weight, Input bias) {
    const Tensor g = for_blas(grad);
    if (x.needs_grad()) send_product(x, g, conjugate(weight.value()));
    if (weight.needs_grad()) send_product(weight, g.transpose(0, 1), conjugate(x.value()));
    bias.send(g);
  }
};

void check_factors(std::string_view op, const Tensor& a, const Tensor& b) {
  check_alike(op, a, b);
  check_dtype(op, a.dtype(), numeric_types);
}

/// Applies a function of matrices to x with all its leading dimensions merged into rows.
template <class OfMatrix>
Tensor on_rows(const Tensor& x, OfMatrix of_matrix) {
  Shape shape = x.shape();
  const Tensor result = of_matrix(x.reshape({product(shape, 0, shape.size() - 1), x.size(-1)}));
  shape[shape.size() - 1] = result.size(1);
  return result.reshape(shape);
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  const auto body = [](const Tensor& a, const Tensor& b) {
    check_factors("matmul", a, b);
    if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
      fail("matmul", "shapes ", a.shape(), " and ", b.shape(),
           " cannot be multiplied: the columns of the first must match the rows of the second");
    }
    if (!batches_broadcast(a.shape(), b.shape()))
      fail("matmul", "the batches of shapes ", a.shape(), " and ", b.shape(), " do not broadcast");
    if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
    if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
    if (a.dim() > 2 && b.dim() == 2 && a.is_contiguous())
      return on_rows(a, [&](const Tensor& rows) { return matrix_product(rows, b); });
    return matrix_product(a, b);
  };
  return composite(MatrixProduct::info, body, left, right);
}

Tensor linear(const Tensor& input, const Tensor& weights, const Tensor& offsets) {
  const auto body = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    check_factors("linear", x, weight);
    if (x.dim() == 0 || weight.dim() != 2 || x.size(-1) != weight.size(1)) {
      fail("linear", "an input of shape ", x.shape(), " does not match a weight of shape ",
           weight.shape(), ", which is (outputs, inputs)");
    }
    if (bias.defined()) {
      check_factors("linear", x, bias);
      if (!broadcasts_to(bias.shape(), {weight.size(0)}))
        fail("linear", "a bias of shape ", bias.shape(), " does not match a weight of shape ",
             weight.shape());
    }
    if (x.dim() == 2) return apply(Linear(), x, weight, bias);
    return on_rows(x, [&](const Tensor& rows) { return apply(Linear(), rows, weight, bias); });
  };
  return composite(Linear::info, body, input, weights, offsets);
}

void detail::add_matmul(Registry& registry) {
  using namespace row;
  registry.add({"matmul", "out = x y", numeric_types}, matmul, input("x", "(..., m, k)"),
               input("y", "(..., k, n)"));
  registry.add({"linear", "out = x transpose(weight) + bias", numeric_types}, linear,
               input("x", "(..., inputs)"), input("weight", "(outputs, inputs)"),
               input("bias", "(outputs), or undefined"));
}

}  // namespace spool
