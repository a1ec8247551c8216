// Jacobians and Hessians, whole or times a vector, all from backward passes.
#include "transforms/common.hpp"

#include <spool/autograd.hpp>
#include <spool/indexing.hpp>

namespace spool {

using namespace detail;

Tensors detail::pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                          bool create_graph) {
  GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  Tensors roots;
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].requires_grad()) continue;
    roots.push_back(outputs[k]);
    options.grad_outputs.push_back(seeds[k]);
  }
  Tensors gradients = grad(roots, inputs, options);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  }
  return gradients;
}

Tensors detail::defined_outputs(std::string_view op, const OfTensors& f, const Tensors& x) {
  Tensors outputs = f.call(x);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].defined()) fail(op, "output ", k, " of the function is undefined");
  }
  return outputs;
}

namespace {

using Blocks = std::vector<Tensors>;

/// f(x) on the tape, from inputs whose gradients can be told apart.
class Evaluation {
 public:
  Evaluation(std::string_view op, const OfTensors& f, const Tensors& x,
             const DerivativeOptions& options)
      : op_(op), create_graph_(options.create_graph) {
    for (const Tensor& each : x) {
      check_dtype(op, impl(each, op).dtype, inexact_types);
      const bool stays_on_tape = create_graph_ && each.requires_grad();
      inputs.push_back(stays_on_tape ? alias(each) : each.detach().requires_grad_());
    }
    outputs = defined_outputs(op, f, inputs);
  }

  /// `tensors` as the caller gets them.
  Tensors released(Tensors tensors) const {
    for (Tensor& tensor : tensors) tensor = create_graph_ ? tensor : tensor.detach();
    return tensors;
  }

  /// `v`, checked against the inputs or outputs that it is for, with ones where it may be left out.
  Tensors vectors(Tensors v, const Tensors& models, std::string_view kind) const {
    if (v.empty()) v.resize(models.size());
    if (v.size() != models.size())
      fail(op_, "v has ", v.size(), " tensors, but there are ", models.size(), " ", kind, "s");
    for (std::size_t i = 0; i < v.size(); ++i) {
      const View& model = impl(models[i]);
      if (!v[i].defined() && model.numel != 1)
        fail(op_, kind, " ", i, " has shape ", model.shape, ", not one element; pass v");
      if (!v[i].defined()) v[i] = ones_like(models[i]);
      if (can_store(v[i].dtype(), model.dtype)) v[i] = v[i].to(model.dtype);
      if (is_differentiable(model.dtype))
        check_gradient(op_, "v for " + std::string(kind) + " " + std::to_string(i), impl(v[i]),
                       model);
    }
    return v;
  }

  /// The gradient of the only output, on the tape.
  Tensors gradient() const {
    if (outputs.size() != 1) fail(op_, "the function must give one tensor, not ", outputs.size());
    const View& output = impl(outputs[0]);
    if (output.numel != 1 || is_complex(output.dtype))
      fail(op_, "the function must give one real element, not ", output.dtype, " of shape ",
           output.shape);
    return pull_back(outputs, {Tensor()}, inputs, true);
  }

  /// The Jacobian of each of `results` for each input, with one pass for each row.
  Blocks jacobians(const Tensors& results) const {
    for (const Tensors* side : {&inputs, &results}) {
      if (std::ranges::any_of(*side, [](auto& each) { return is_complex(each.dtype()); }))
        fail(op_, "a complex function has no one such matrix; use jvp and vjp, or real and imag");
    }
    Blocks blocks;
    for (const Tensor& result : results) {
      Blocks rows(inputs.size());
      for (std::int64_t r = 0; r < result.numel(); ++r) {
        const Tensor seed = zeros(result.shape(), {result.dtype(), result.device()});
        seed.reshape({-1})[r] = 1;
        const Tensors row = pull_back({result}, {seed}, inputs, create_graph_);
        for (std::size_t j = 0; j < row.size(); ++j) rows[j].push_back(row[j]);
      }
      blocks.emplace_back();
      for (std::size_t j = 0; j < inputs.size(); ++j)
        blocks.back().push_back(joined(rows[j], result.shape(), inputs[j]));
    }
    return blocks;
  }

  Tensors inputs;
  Tensors outputs;

 private:
  static Tensor joined(const Tensors& rows, Shape shape, const Tensor& input) {
    for (const std::int64_t size : input.shape()) shape.push_back(size);
    return rows.empty() ? zeros(shape, {input.dtype(), input.device()})
                        : as_result(stack(rows).reshape(shape));
  }

  GradMode mode_{true};
  std::string_view op_;
  bool create_graph_;
};

std::pair<Tensor, Tensor> firsts(const std::pair<Tensors, Tensors>& lists) {
  return {lists.first[0], lists.second[0]};
}

}  // namespace

std::pair<Tensors, Tensors> vjp(const OfTensors& f, const Tensors& x, const Tensors& v,
                                const DerivativeOptions& options) {
  const Evaluation at("vjp", f, x, options);
  return {at.released(at.outputs), pull_back(at.outputs, at.vectors(v, at.outputs, "output"),
                                             at.inputs, options.create_graph)};
}

// Backward is linear in the outputs' gradients, so its own backward applies the Jacobian itself.
std::pair<Tensors, Tensors> jvp(const OfTensors& f, const Tensors& x, const Tensors& v,
                                const DerivativeOptions& options) {
  const Evaluation at("jvp", f, x, options);
  const Tensors tangents = at.vectors(v, at.inputs, "input");
  Tensors products;
  Tensors seeds;
  for (const Tensor& output : at.outputs) {
    products.push_back(zeros_like(output));
    if (output.requires_grad()) seeds.push_back(products.back().requires_grad_());
  }
  const Tensors found = pull_back(pull_back(at.outputs, products, at.inputs, true), tangents, seeds,
                                  options.create_graph);
  auto next = found.begin();
  for (Tensor& product : products) product = product.requires_grad() ? *next++ : product;
  return {at.released(at.outputs), products};
}

std::pair<Tensor, Tensors> hvp(const OfTensors& f, const Tensors& x, const Tensors& v,
                               const DerivativeOptions& options) {
  const Evaluation at("hvp", f, x, options);
  const Tensors gradient = at.gradient();
  return {at.released(at.outputs)[0],
          pull_back(gradient, at.vectors(v, at.inputs, "input"), at.inputs, options.create_graph)};
}

Blocks jacobian(const OfTensors& f, const Tensors& x, const DerivativeOptions& options) {
  const Evaluation at("jacobian", f, x, options);
  return at.jacobians(at.outputs);
}

Blocks hessian(const OfTensors& f, const Tensors& x, const DerivativeOptions& options) {
  const Evaluation at("hessian", f, x, options);
  return at.jacobians(at.gradient());
}

std::pair<Tensor, Tensor> vjp(const OfTensor& f, const Tensor& x, const Tensor& v,
                              const DerivativeOptions& options) {
  return firsts(vjp(of_first(f), Tensors{x}, Tensors{v}, options));
}

std::pair<Tensor, Tensor> jvp(const OfTensor& f, const Tensor& x, const Tensor& v,
                              const DerivativeOptions& options) {
  return firsts(jvp(of_first(f), Tensors{x}, Tensors{v}, options));
}

std::pair<Tensor, Tensor> hvp(const OfTensor& f, const Tensor& x, const Tensor& v,
                              const DerivativeOptions& options) {
  const auto [value, products] = hvp(of_first(f), Tensors{x}, Tensors{v}, options);
  return {value, products[0]};
}

Tensor jacobian(const OfTensor& f, const Tensor& x, const DerivativeOptions& options) {
  return jacobian(of_first(f), Tensors{x}, options)[0][0];
}

Tensor hessian(const OfTensor& f, const Tensor& x, const DerivativeOptions& options) {
  return hessian(of_first(f), Tensors{x}, options)[0][0];
}

}  // namespace spool
