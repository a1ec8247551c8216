#include "transforms/common.hpp"
#include "transforms/random_replay.hpp"

#include <cmath>
#include <iomanip>

namespace spool {

using namespace detail;

namespace {

/// A tensor's real numbers in row-major order; a complex element is two.
using Parts = std::vector<double>;

std::size_t parts_per_element(const Tensor& x) { return is_complex(x.dtype()) ? 2 : 1; }

Parts parts_of(const Tensor& x) {
  if (!is_complex(x.dtype())) return x.to_vector<double>();
  Parts parts;
  for (const auto z : x.to_vector<std::complex<double>>())
    parts.insert(parts.end(), {z.real(), z.imag()});
  return parts;
}

Tensor from_parts(const Parts& parts, const Tensor& model) {
  return from_host(parts.data(), model.numel(), is_complex(model.dtype()) ? complex128 : float64,
                   model.shape(), {model.dtype(), model.device()});
}

/// Such as "the real part of element (0, 2) of input 1".
std::string locate(std::size_t part, const Tensor& x, const std::string& name) {
  Shape index = x.shape();
  auto rest = static_cast<std::int64_t>(part / parts_per_element(x));
  for (std::size_t d = index.size(); d-- > 0; rest /= x.shape()[d]) index[d] = rest % x.shape()[d];
  detail::TextStream text;
  if (is_complex(x.dtype())) text << (part % 2 == 0 ? "the real" : "the imaginary") << " part of ";
  if (!index.empty()) text << "element " << index << " of ";
  return text.str() + name;
}

std::string numbered(const std::string& kind, std::size_t i) {
  return kind + " " + std::to_string(i);
}

bool is_varied(const Tensor& x) { return x.defined() && x.requires_grad(); }

/// New leaves on the same memory, so that the caller's hooks and tape play no part.
Tensors fresh_leaves(Tensors x) {
  for (Tensor& each : x) each = is_varied(each) ? each.detach().requires_grad_() : each;
  return x;
}

/// One comparison of a function's Jacobian with finite differences.
struct Check {
  std::string_view op;
  const OfTensors& f;
  const GradcheckOptions& options;
  /// What a message calls an input or an output of f.
  std::function<std::string(std::size_t)> input_name;
  std::function<std::string(std::size_t)> output_name;
  RandomPosition random_start = random_position();

  Tensors call(const Tensors& x) const {
    RandomReplay replay(random_start);
    return defined_outputs(op, f, x);
  }

  /// The derivatives of each output for each part of input j, as [output][input's part].
  std::vector<std::vector<Parts>> differences(Tensors x, std::size_t j,
                                              const Tensors& outputs) const {
    const Tensor model = x[j];
    std::vector<std::vector<Parts>> columns(outputs.size());
    Parts point = parts_of(model);
    for (double& part : point) {
      const double centre = part;
      const auto moved = [&](double step) {
        part = centre + step;
        x[j] = from_parts(point, model).requires_grad_();
        part = centre;
        const Tensors results = call(x);
        const auto same_shape = [](auto& a, auto& b) {
          return a.shape() == b.shape() && a.dtype() == b.dtype();
        };
        if (!std::equal(results.begin(), results.end(), outputs.begin(), outputs.end(), same_shape))
          fail(op, "the outputs change their shapes or dtypes when ", input_name(j), " moves by ",
               step);
        std::vector<Parts> values(results.size());
        std::transform(results.begin(), results.end(), values.begin(), parts_of);
        return values;
      };
      const std::vector<Parts> above = moved(options.eps);
      const std::vector<Parts> below = moved(-options.eps);
      for (std::size_t k = 0; k < outputs.size(); ++k) {
        Parts& column = columns[k].emplace_back(above[k]);
        for (std::size_t r = 0; r < column.size(); ++r)
          column[r] = (column[r] - below[k][r]) / (2 * options.eps);
      }
    }
    return columns;
  }

  /// The first mismatch for input j, in words; empty if there is none.
  std::string mismatch(const Tensors& x, std::size_t j) const {
    const Tensors outputs = call(x);
    const auto columns = differences(x, j, outputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const Tensor& output = outputs[k];
      if (!is_differentiable(output.dtype())) continue;
      Parts seed(output.numel() * parts_per_element(output));
      for (std::size_t r = 0; r < seed.size(); ++r) {
        seed[r] = 1;
        const Parts row =
            parts_of(pull_back({output}, {from_parts(seed, output)}, {x[j]}, false)[0]);
        seed[r] = 0;
        for (std::size_t c = 0; c < row.size(); ++c) {
          const double numeric = columns[k][c][r];
          if (std::isfinite(numeric) &&
              std::abs(row[c] - numeric) <= options.atol + options.rtol * std::abs(numeric))
            continue;
          detail::TextStream text;
          text << std::setprecision(9) << "the derivative of " << locate(r, output, output_name(k))
               << " for " << locate(c, x[j], input_name(j)) << " is " << row[c]
               << " by backward, but " << numeric << " by finite differences";
          if (real_type(x[j].dtype()) != float64 || real_type(output.dtype()) != float64)
            text << "; rounding may be the cause, so check in float64 or complex128";
          return text.str();
        }
      }
    }
    return {};
  }

  bool run(const Tensors& inputs) const {
    if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0))
      fail(op, "eps must be positive, and atol and rtol must not be negative");
    if (std::none_of(inputs.begin(), inputs.end(), is_varied))
      fail(op, "no input requires a gradient, so there is nothing to check");
    const GradMode mode(true);
    RandomReplay own_stream(random_start);
    const Tensors x = fresh_leaves(inputs);
    for (std::size_t j = 0; j < x.size(); ++j) {
      const std::string problem = is_varied(x[j]) ? mismatch(x, j) : "";
      if (problem.empty()) continue;
      if (options.raise_exception) fail(op, problem);
      return false;
    }
    return true;
  }
};

}  // namespace

bool gradcheck(const OfTensors& f, const Tensors& x, const GradcheckOptions& options) {
  return Check{"gradcheck", f, options, std::bind_front(numbered, "input"),
               std::bind_front(numbered, "output")}
      .run(x);
}

bool gradgradcheck(const OfTensors& f, const Tensors& x, const GradcheckOptions& options) {
  constexpr std::string_view op = "gradgradcheck";
  const GradMode mode(true);
  Tensors extended = x;
  {
    RandomReplay replay(random_position());
    for (const Tensor& output : defined_outputs(op, f, fresh_leaves(x)))
      extended.push_back(output.requires_grad() ? randn_like(output).requires_grad_() : Tensor());
  }
  std::vector<std::size_t> varied;
  for (std::size_t j = 0; j < x.size(); ++j) {
    if (is_varied(x[j])) varied.push_back(j);
  }
  const OfTensors backward = [&](const Tensors& all) {
    const auto seeds = all.begin() + std::ssize(x);
    Tensors inputs;
    for (const std::size_t j : varied) inputs.push_back(all[j]);
    const Tensors outputs = defined_outputs(op, f, {all.begin(), seeds});
    if (std::ssize(outputs) != all.end() - seeds) fail(op, "the number of outputs changes");
    return pull_back(outputs, {seeds, all.end()}, inputs, true);
  };
  const auto input_name = [&](std::size_t j) {
    return j < x.size() ? numbered("input", j) : numbered("the gradient of output", j - x.size());
  };
  const auto output_name = [&](std::size_t k) {
    return numbered("the gradient of input", varied[k]);
  };
  return Check{op, backward, options, input_name, output_name}.run(varied.empty() ? x : extended);
}

bool gradcheck(const OfTensor& f, const Tensor& x, const GradcheckOptions& options) {
  return gradcheck(of_first(f), Tensors{x}, options);
}

bool gradgradcheck(const OfTensor& f, const Tensor& x, const GradcheckOptions& options) {
  return gradgradcheck(of_first(f), Tensors{x}, options);
}

}  // namespace spool
