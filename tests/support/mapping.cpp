#include "support/mapping.hpp"

namespace testing {
namespace {

using OfTensors = std::function<Tensors(const Tensors&)>;
using MappedDims = std::vector<std::optional<std::int64_t>>;

Tensors by_loop(const OfTensors& function, const Tensors& inputs, const MappedDims& dims) {
  const auto mapped = std::ranges::find_if(dims, [](auto dim) { return dim.has_value(); });
  std::vector<Tensors> columns;
  for (std::int64_t i = 0; i < inputs[mapped - dims.begin()].size(**mapped); ++i) {
    Tensors sample = inputs;
    for (std::size_t k = 0; k < dims.size(); ++k)
      sample[k] = dims[k] ? inputs[k].select(*dims[k], i) : inputs[k];
    const Tensors results = function(sample);
    columns.resize(results.size());
    for (std::size_t k = 0; k < results.size(); ++k) columns[k].push_back(results[k]);
  }
  Tensors stacks;
  for (const Tensors& column : columns) stacks.push_back(stack(column));
  return stacks;
}

/// `results`, and then the gradients of an uneven sum of them.
Tensors with_gradients(Tensors results, const Tensors& inputs) {
  Tensors roots, seeds, varied;
  std::ranges::copy_if(results, std::back_inserter(roots), &Tensor::requires_grad);
  std::ranges::copy_if(inputs, std::back_inserter(varied), &Tensor::requires_grad);
  for (const Tensor& root : roots)
    seeds.push_back(
        (arange(root.numel(), on(int64)) % 5 - 1.5).reshape(root.shape()).to(root.dtype()));
  const Tensors found = grad(roots, varied, {.grad_outputs = seeds, .allow_unused = true});
  for (std::size_t k = 0; k < found.size(); ++k)
    results.push_back(found[k].defined() ? found[k] : zeros_like(varied[k]));
  return results;
}

}  // namespace

std::string mapping_mismatch(const OfTensors& function, const Tensors& inputs,
                             const MappedDims& dims) try {
  Tensors leaves;
  for (const Tensor& x : inputs) leaves.push_back(x.detach().requires_grad_(x.dtype() > int64));
  // Some functions write to their arguments.
  const OfTensors on_copies = [&](Tensors x) {
    for (Tensor& each : x) each = each.clone();
    return function(x);
  };
  const OfTensors per_sample = [&](const Tensors& x) { return with_gradients(on_copies(x), x); };
  const VmapOptions options{.in_dims = dims};
  const std::array actual{with_gradients(vmap(on_copies, options)(leaves), leaves),
                          vmap(per_sample, options)(leaves)};
  const std::array expected{with_gradients(by_loop(on_copies, leaves, dims), leaves),
                            by_loop(per_sample, leaves, dims)};
  const bool is_wide = std::ranges::none_of(
      expected[0], [](const Tensor& x) { return x.dtype() == float32 || x.dtype() == complex64; });
  for (std::size_t way = 0; way < actual.size(); ++way) {
    if (actual[way].size() != expected[way].size()) return "the numbers of results differ";
    for (std::size_t k = 0; k < actual[way].size(); ++k) {
      const Tensor &found = actual[way][k], &due = expected[way][k];
      const std::string problem = found.dtype() != due.dtype()
                                      ? "the dtypes differ"
                                      : difference(found, due, is_wide ? 1e-11 : 1e-4, 1);
      if (!problem.empty())
        return text(way == 0 ? "whole" : "per sample", ", tensor ", k, ": ", problem);
    }
  }
  return no_problem;
} catch (const Error& error) {
  return error.what();
}

}  // namespace testing
