#include "support/testing.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>

namespace testing {
namespace {

template <class Matches>
std::string first_difference(const Tensor& actual, const Tensor& expected, Matches matches) {
  if (!actual.defined() || !expected.defined())
    return actual.defined() == expected.defined() ? "" : "one tensor is undefined";
  if (actual.shape() != expected.shape())
    return text("shape ", actual.shape(), ", expected ", expected.shape());
  if (is_integer(actual.dtype()) && is_integer(expected.dtype()) &&
      actual.to_vector<std::int64_t>() != expected.to_vector<std::int64_t>())
    return text(actual, ", expected ", expected);
  const auto a = actual.to_vector<Complex>();
  const auto b = expected.to_vector<Complex>();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!matches(a[i].real(), b[i].real()) || !matches(a[i].imag(), b[i].imag()))
      return text("element ", i, " is ", a[i], ", expected ", b[i]);
  }
  return "";
}

/// The mean size of the finite parts that are not zero, or 0 if there is none.
double typical_size(const Tensor& x) {
  long double total = 0;
  std::size_t count = 0;
  for (const Complex value : x.to_vector<Complex>()) {
    for (const double part : {value.real(), value.imag()}) {
      if (part == 0 || !std::isfinite(part)) continue;
      total += std::abs(part);
      ++count;
    }
  }
  return count == 0 ? 0 : static_cast<double>(total / count);
}

bool varies(const Tensor& x) { return x.dtype() == float64 || x.dtype() == complex128; }

/// The real inner product, under which gradients are defined for complex tensors too.
Tensor dot(const Tensor& a, const Tensor& b) { return real(a * conj(b)).sum(); }

/// Compares derivatives along random directions, which checks every element at once.
/// `lower_size` is the size of the values of lower orders, whose rounding this one carries.
std::string check_order(const Function& function, const Tensors& inputs, int order, int level,
                        double lower_size) {
  Tensors leaves;
  Tensors varied;
  for (const Tensor& input : inputs) {
    leaves.push_back(varies(input) ? input.detach().requires_grad_() : input);
    if (varies(input)) varied.push_back(leaves.back());
  }
  const Tensor out = function(leaves);
  const Tensor weights = randn_like(out);
  const Tensors grads = out.requires_grad()
                            ? grad({out}, varied, {.grad_outputs = {weights}, .allow_unused = true})
                            : Tensors(varied.size());

  // A finite difference divides the rounding of the values by its step, which gives 1e-10 of them.
  const double size = std::max(lower_size, typical_size(out.detach()) * std::sqrt(out.numel()));
  const double least_slope = std::min(1.0, 1e-2 * size);

  Tensors directions;
  for (std::size_t i = 0, k = 0; i < inputs.size(); ++i) {
    if (!varies(inputs[i])) continue;
    const Tensor direction = directions.emplace_back(randn_like(inputs[i]));
    const auto moved = [&](double step) {
      Tensors shifted = leaves;
      shifted[i] = (inputs[i].detach() + step * direction).requires_grad_();
      return dot(function(shifted), weights).item<double>();
    };
    constexpr double step = 1e-6;
    const double numeric = (moved(step) - moved(-step)) / (2 * step);
    const Tensor& g = grads[k++];
    if (g.defined() && (g.shape() != inputs[i].shape() || g.dtype() != inputs[i].dtype()))
      return text("the gradient of input ", i, " is ", g);
    const double analytic = g.defined() ? dot(g, direction).item<double>() : 0;
    if (!(std::abs(analytic - numeric) <= 2e-6 * std::max(least_slope, std::abs(numeric))))
      return text("derivative ", level, " for input ", i, " is ", analytic, ", numerically ",
                  numeric);
  }
  if (level == order) return "";

  // The next order varies the incoming gradient as well.
  const Function slope = [&](const Tensors& all) {
    const Tensors own(all.begin(), all.end() - 1);
    Tensors wanted;
    std::copy_if(own.begin(), own.end(), std::back_inserter(wanted), varies);
    Tensor total = zeros({}, on(float64));
    const Tensor result = function(own);
    if (!result.requires_grad()) return total;
    const Tensors parts =
        grad({result}, wanted,
             {.grad_outputs = {all.back()}, .create_graph = true, .allow_unused = true});
    for (std::size_t k = 0; k < parts.size(); ++k)
      total = parts[k].defined() ? total + dot(parts[k], directions[k]) : total;
    return total;
  };
  Tensors extended = inputs;
  extended.push_back(weights);
  return check_order(slope, extended, order, level + 1, size);
}

}  // namespace

std::string difference(const Tensor& actual, const Tensor& expected, double tolerance,
                       double terms) {
  const double typical = tolerance > 0 && expected.defined() ? typical_size(expected) : 0;
  const double least_size = std::max(terms, std::min(1.0, typical));
  return first_difference(actual, expected, [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) <= tolerance * std::max(least_size, std::abs(b)));
  });
}

std::string difference(const Tensor& actual, const Values& expected, double tolerance,
                       double terms) {
  const bool is_zeros =
      std::all_of(expected.begin(), expected.end(), [](double value) { return value == 0; });
  return difference(actual.defined() ? actual.detach().reshape({actual.numel()}) : actual,
                    from_vector(expected), tolerance, is_zeros && terms == 0 ? 1 : terms);
}

std::string bitwise_difference(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype())
    return text("dtype ", actual.dtype(), ", expected ", expected.dtype());
  return first_difference(actual, expected, [](double a, double b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  });
}

std::string error_mismatch(const std::function<void()>& action,
                           const std::vector<std::string>& words) {
  try {
    action();
    synchronize(device);
  } catch (const Error& error) {
    for (const std::string& word : words) {
      if (std::string(error.what()).find(word) == std::string::npos)
        return text('"', word, "\" is not in: ", error.what());
    }
    return "";
  }
  return "nothing was thrown";
}

std::string gradient_mismatch(const Function& function, const Tensors& inputs, int order) {
  return check_order(function, inputs, order, 1, 0);
}

Tensor laid_out(const Tensor& x, Layout layout) {
  if (layout == Layout::packed) return x.clone();
  if (layout == Layout::reversed_dims) {
    Shape order = x.shape();
    std::iota(std::make_reverse_iterator(order.end()), std::make_reverse_iterator(order.begin()),
              0);
    return x.permute(order).clone().permute(order);
  }
  const std::int64_t step = layout == Layout::every_other ? 2 : 1;
  const Tensor room = zeros({x.numel() * step + 1}, {x.dtype(), x.device()});
  return room.slice(0, 1, room.numel(), step).reshape(x.shape()).copy_(x);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "spool-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::string read_file(const std::string& path) {
  return text(std::ifstream(path, std::ios::binary).rdbuf());
}

}  // namespace testing
