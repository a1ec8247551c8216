// Jacobians and Hessians, whole or times a vector, all from backward passes.
#include "tape/mapping.hpp"
#include "transforms/common.hpp"

#include <spool/autograd.hpp>
#include <spool/elementwise.hpp>
#include <spool/indexing.hpp>
#include <spool/math.hpp>
#include <spool/operators.hpp>
#include <spool/vmap.hpp>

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

/// What decides how many passes through a graph can run as one.
struct Survey {
  Survey(const Tensors& outputs, const Tensors& inputs) {
    std::vector<Edge> roots;
    for (const Tensor& output : outputs) {
      widest = std::max(widest, output.numel());
      if (output.requires_grad()) roots.push_back(edge_of(impl(output)));
    }
    std::unordered_set<const Node*> on_path;
    for (const Tensor& input : inputs) on_path.insert(edge_of(impl(input)).node.get());
    const auto is_on_path = [&](const Slot& slot) {
      return on_path.contains(slot.edge.node.get());
    };
    const std::vector<Node*> nodes = reachable_nodes(roots);
    for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
      const Node* node = *each;
      if (!on_path.contains(node) && std::ranges::none_of(node->slots, is_on_path)) continue;
      on_path.insert(node);
      for (const Slot& slot : node->slots)
        widest = std::max(widest, slot.edge ? count_elements(slot.value.shape) : 0);
      if (!node->extras) continue;
      has_hook = has_hook || !node->extras->hooks.empty();
      has_plugin = has_plugin || node->plugin() != nullptr;
      runs_user_code = runs_user_code || node->extras->runs_user_code;
    }
  }

  std::int64_t widest = 1;  ///< The most elements of any gradient.
  bool has_hook = false;    ///< It expects a call for each row.
  bool has_plugin = false;  ///< A checkpoint may draw random numbers, and hides what is inside.
  bool runs_user_code = false;
};

/// `linear` of each unit vector that has the shape of `model`, stacked; `chunk` of them at a time.
Tensors images_of_basis(const std::function<Tensors(const Tensor&)>& linear, const Tensor& model,
                        std::int64_t chunk) {
  const Tensor positions = arange(model.numel(), {.device = model.device()});
  const auto image = [&](const Tensor& position) {
    return linear((positions == position).to(model.dtype()).reshape(model.shape()));
  };
  if (chunk > 1) return vmap(image, {.chunk_size = chunk})(positions);
  Blocks images;
  for (std::int64_t r = 0; r < model.numel(); ++r) {
    const Tensors each = image(positions[r]);
    images.resize(each.size());
    for (std::size_t j = 0; j < each.size(); ++j) images[j].push_back(each[j]);
  }
  Tensors stacks;
  for (const Tensors& each : images) stacks.push_back(stack(each));
  return stacks;
}

/// The products of the Jacobian with tangents of the inputs. Backward is linear in the outputs'
/// gradients, so its own backward applies the Jacobian itself.
class PushForward {
 public:
  PushForward(const Tensors& outputs, const Tensors& inputs) {
    for (const Tensor& output : outputs)
      seeds_.push_back(ones_like(output).requires_grad_(output.requires_grad()));
    pulled_ = pull_back(outputs, seeds_, inputs, true);
  }

  /// For tangents of the inputs from `first` on.
  Tensors operator()(const Tensors& tangents, std::size_t first, bool create_graph) const {
    Tensors varied, products;
    std::ranges::copy_if(seeds_, std::back_inserter(varied), &Tensor::requires_grad);
    const auto from = pulled_.begin() + static_cast<std::ptrdiff_t>(first);
    const Tensors found =
        pull_back({from, from + std::ssize(tangents)}, tangents, varied, create_graph);
    auto next = found.begin();
    for (const Tensor& seed : seeds_)
      products.push_back(seed.requires_grad() ? *next++ : zeros_like(seed));
    return products;
  }

 private:
  Tensors seeds_;
  Tensors pulled_;
};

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

  /// The Jacobian of each of `results` for each input, by rows or by columns.
  Blocks jacobians(const Tensors& results) const {
    for (const Tensors* side : {&inputs, &results}) {
      if (std::ranges::any_of(*side, [](auto& each) { return is_complex(each.dtype()); }))
        fail(op_, "a complex function has no one such matrix; use jvp and vjp, or real and imag");
    }
    const Survey survey(results, inputs);
    if (survey.has_hook) return by_rows(results, 1);
    const std::int64_t chunk = survey.has_plugin ? 1 : most_elements / survey.widest;
    // Columns take a pass more, and a derivative of each backward.
    if (!survey.runs_user_code && !survey.has_plugin)
      return count(results) > count(inputs) + 1 ? by_columns(results, chunk)
                                                : by_rows(results, chunk);
    // A user's backward may have no derivative, or read numbers, which vmap refuses.
    for (const bool takes_columns : {true, false}) {
      if (takes_columns ? count(results) <= 4 * count(inputs) + 16 : chunk <= 1) continue;
      try {
        Blocks blocks = takes_columns ? by_columns(results, chunk) : by_rows(results, chunk);
        if (!takes_columns || agrees_with_backward(blocks, results)) return blocks;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last way reports any real fault
      }
    }
    return by_rows(results, 1);
  }

  Tensors inputs;
  Tensors outputs;

 private:
  /// Of a gradient in all the passes that run as one. More would only leave the cache.
  static constexpr std::int64_t most_elements = 1 << 20;

  static std::int64_t count(const Tensors& tensors) {
    std::int64_t elements = 0;
    for (const Tensor& tensor : tensors) elements += tensor.numel();
    return elements;
  }

  /// The block of an output and an input from its `matrix`, which an empty one lacks.
  static Tensor block_of(const Tensor& matrix, const Tensor& output, const Tensor& input) {
    Shape shape = output.shape();
    for (const std::int64_t size : input.shape()) shape.push_back(size);
    if (!matrix.defined()) return zeros(shape, {input.dtype(), input.device()});
    return as_result(matrix.to(input.device(), input.dtype()).contiguous().reshape(shape));
  }

  /// Whether an uneven sum of the rows is what one plain pass gives.
  bool agrees_with_backward(const Blocks& blocks, const Tensors& results) const {
    const GradMode mode(false);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i];
      const Tensor weights = sin(arange(result.numel(), {float64, result.device()}) + 1);
      const Tensors due =
          pull_back({result}, {weights.reshape(result.shape()).to(result.dtype())}, inputs, false);
      for (std::size_t j = 0; j < inputs.size(); ++j) {
        const Tensor terms = blocks[i][j].reshape({result.numel(), inputs[j].numel()}) *
                             weights.unsqueeze(1).to(inputs[j].device());
        const double tolerance =
            std::min(result.dtype(), inputs[j].dtype()) == float64 ? 1e-11 : 1e-5;
        if (!holds(abs(terms.sum(0) - due[j].flatten()) <= tolerance * abs(terms).sum(0)))
          return false;
      }
    }
    return true;
  }

  Blocks by_rows(const Tensors& results, std::int64_t chunk) const {
    Blocks blocks;
    for (const Tensor& result : results) {
      const auto row = [&](const Tensor& seed) {
        return pull_back({result}, {seed}, inputs, create_graph_);
      };
      const bool is_zero = result.numel() == 0 || !result.requires_grad();
      Tensors& rows = blocks.emplace_back(is_zero ? Tensors(inputs.size())
                                                  : images_of_basis(row, result, chunk));
      for (std::size_t j = 0; j < inputs.size(); ++j)
        rows[j] = block_of(rows[j], result, inputs[j]);
    }
    return blocks;
  }

  Blocks by_columns(const Tensors& results, std::int64_t chunk) const {
    const PushForward push(results, inputs);
    Blocks blocks(results.size());
    for (std::size_t j = 0; j < inputs.size(); ++j) {
      const auto column = [&](const Tensor& tangent) { return push({tangent}, j, create_graph_); };
      const Tensors columns =
          inputs[j].numel() == 0 ? Tensors() : images_of_basis(column, inputs[j], chunk);
      for (std::size_t i = 0; i < results.size(); ++i) {
        blocks[i].push_back(
            block_of(columns.empty() ? Tensor() : moved_dim(columns[i], 0, results[i].dim()),
                     results[i], inputs[j]));
      }
    }
    return blocks;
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

std::pair<Tensors, Tensors> jvp(const OfTensors& f, const Tensors& x, const Tensors& v,
                                const DerivativeOptions& options) {
  const Evaluation at("jvp", f, x, options);
  const Tensors tangents = at.vectors(v, at.inputs, "input");
  return {at.released(at.outputs),
          PushForward(at.outputs, at.inputs)(tangents, 0, options.create_graph)};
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
