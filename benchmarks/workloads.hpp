#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

// The workloads, written once for Spool and libtorch, whose ops are found by argument. `L` supplies
// what the two spell differently.

namespace bench {

using Run = std::function<void()>;
using Sizes = std::vector<std::int64_t>;

struct Workload {
  std::string name;
  std::function<Run()> prepare;  ///< Makes the inputs, and gives one iteration.
  int ops = 1;                   ///< The time that is reported is an iteration's over this.
};

inline constexpr auto gate = [](const auto& x, const auto& y, const auto& z) {
  const auto h = where(logical_and(x > y, z < 0.5), maximum(x * y, z), minimum(x + y, z));
  return h * h + x * 0.5;
};

inline constexpr auto gelu_chain = [](const auto& x) {
  return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
};

inline constexpr auto eager_sum = [](auto function) {
  return [=](const auto&... x) { return function(x...).sum(); };
};

inline std::string label(std::int64_t size) {
  if (size % 1024 != 0) return std::to_string(size);
  return size >= 1 << 20 ? std::to_string(size >> 20) + "M" : std::to_string(size >> 10) + "K";
}

inline std::string sized(std::string name, const Sizes& sizes) {
  for (std::size_t i = 0; i < sizes.size(); ++i)
    name += (i == 0 ? " " : "×") + std::to_string(sizes[i]);
  return name;
}

/// Asks for the memory of each tensor in a result, so that no library may put its work off.
template <class Result>
void force(const Result& result) {
  if constexpr (requires { result.data_ptr(); }) {
    static_cast<void>(result.data_ptr());
  } else if constexpr (requires { result.begin(); }) {
    for (const auto& each : result) force(each);
  } else if constexpr (!std::is_same_v<Result, bool>) {
    const auto& [first, second] = result;
    force(first);
    force(second);
  }
}

void force_gradient(const auto& x) {
  if (x.requires_grad()) force(x.grad());
}

template <class L>
class Workloads {
 public:
  using Tensor = typename L::Tensor;

  explicit Workloads(bool on_gpu) : sizes{4 << 10, 256 << 10, (on_gpu ? 64 : 16) << 20} {
    add_tape();
    for (const std::int64_t n : sizes) add_single_ops(n);
    for (const std::int64_t n : sizes) add_chains("chain/", "", eager_sum, n);
    add(
        "model/matmul", [](const Tensor& a, const Tensor& b) { return matmul(a, b); },
        normal({1024, 1024}), normal({1024, 1024}));
    list.push_back({"model/mlp_step", [] { return L::mlp_step(); }});
    for (const std::string group : {"model/", "memory/"}) {
      list.push_back({group + "cnn_step", [] { return L::cnn_step(); }});
      list.push_back({group + "gpt_step", [] { return L::gpt_step(); }});
    }
    for (const std::int64_t n : {sizes[1], sizes[2]}) add_neighbours(n);
  }

  using Make = std::function<Tensor()>;
  static Make normal(const Sizes& shape, typename L::DType dtype = L::float32) {
    return [=] { return L::randn(shape).to(dtype); };
  }
  static Make leaf(const Make& make) {
    return [=] { return Tensor(make().requires_grad_(true)); };
  }
  static Make variable(const Sizes& shape) { return leaf(normal(shape)); }
  /// (outputs, inputs, ...), scaled so that a layer's result is as large as its input.
  static Make weight(const Sizes& shape) {
    return leaf([=] {
      const Tensor values = L::randn(shape);
      return values / std::sqrt(values[0].numel());
    });
  }
  static Make ids(std::int64_t count, const Sizes& shape) {
    return [=] { return L::randint(count, shape); };
  }

  /// A workload that calls `function` on one tensor from each of `makers`.
  template <class Function, class... Makers>
  void add(const std::string& name, Function function, Makers... makers) {
    list.push_back(
        {name, [=] { return Run([=, ... inputs = makers()] { force(function(inputs...)); }); }});
  }

  /// As `add`, and then backward, from a random gradient if the result is no single number.
  template <class Function, class... Makers>
  void add_with_backward(const std::string& name, Function function, Makers... makers) {
    const auto prepare = [=] {
      return Run([=, upstream = Tensor(), ... inputs = makers()]() mutable {
        (L::drop_grad(inputs), ...);
        const Tensor result = function(inputs...);
        if (result.dim() == 0) {
          result.backward();
        } else {
          if (!upstream.defined()) upstream = randn_like(result);
          result.backward(upstream);
        }
        force(result);
        (force_gradient(inputs), ...);
      });
    };
    list.push_back({name, prepare});
  }

  /// The two chains, forward and backward. `to_loss` turns each into a function that gives its sum.
  template <class ToLoss>
  void add_chains(const std::string& group, const std::string& variant, ToLoss to_loss,
                  std::int64_t n, typename L::DType dtype = L::float32) {
    const Make x = leaf(normal({n}, dtype));
    add_with_backward(group + "gate " + label(n) + variant, to_loss(gate), x, x, x);
    add_with_backward(group + "gelu_chain " + label(n) + variant, to_loss(gelu_chain), x);
  }

  Sizes sizes;
  std::vector<Workload> list;

 private:
  static constexpr auto plus = [](const Tensor& a, const Tensor& b) { return a + b; };
  static constexpr auto total = [](const Tensor& a) { return a.sum(); };
  static constexpr auto column_sums = [](const Tensor& a) { return a.sum(0); };

  void add_tape() {
    add("tape/tiny_add", plus, normal({4}), normal({4}));
    for (const auto& [name, rounds] :
         {std::pair("tiny_tape", 250), std::pair("100,000 nodes", 25'000)}) {
      const auto chain = [rounds = rounds](const Tensor& a, const Tensor& b) {
        Tensor h = a;
        for (int i = 0; i < rounds; ++i) h = minimum(maximum(h * b, a) + b, a);
        return h.sum();
      };
      add_with_backward(std::string("tape/") + name, chain, variable({4}), variable({4}));
      list.back().ops = 4 * rounds;
    }
  }

  void add_single_ops(std::int64_t n) {
    const auto name = [&](const char* op) { return std::string("single/") + op + ' ' + label(n); };
    const Make x = normal({n});
    const Make mask = [=] { return x() > 0; };
    add(name("add"), plus, x, x);
    add(
        name("maximum"), [](const Tensor& a, const Tensor& b) { return maximum(a, b); }, x, x);
    add(
        name("heaviside"), [](const Tensor& a, const Tensor& b) { return heaviside(a, b); }, x, x);
    add(
        name("less"), [](const Tensor& a, const Tensor& b) { return a < b; }, x, x);
    add(
        name("logical_and"), [](const Tensor& a, const Tensor& b) { return logical_and(a, b); },
        mask, mask);
    add(
        name("floor_divide"), [](const Tensor& a, const Tensor& b) { return floor_divide(a, b); },
        [=] { return (x() * 1e6).to(L::int64); }, [=] { return (x() * 100).to(L::int64) * 2 + 1; });
    add(
        name("exp"), [](const Tensor& a) { return exp(a); }, x);
    add(
        name("tanh"), [](const Tensor& a) { return tanh(a); }, x);
    add(name("add_row"), plus, normal({n / 256, 256}), normal({256}));
    add(name("sum"), total, x);
    add(name("sum_axis0"), column_sums, normal({n / 256, 256}));
  }

  /// Other layouts, sizes and dtypes, where a cliff could hide beside a tuned row.
  void add_neighbours(std::int64_t n) {
    const auto name = [&](const char* op) { return std::string("beside/") + op + ' ' + label(n); };
    const Make matrix = normal({n / 512, 512});
    const Make transposed = [=] { return normal({512, n / 512})().transpose(0, 1); };
    const Make strided = [=] { return normal({2 * n})().slice(0, 0, 2 * n, 2); };
    const Make third = [=] { return normal({3 * n})().slice(0, 0, 3 * n, 3); };
    add(name("add one transposed"), plus, matrix, transposed);
    add(name("add both transposed"), plus, transposed, transposed);
    add(name("add column"), plus, matrix, normal({n / 512, 1}));
    add(name("add rows of 3"), plus, normal({n / 3, 3}), normal({3}));
    add(name("add every other"), plus, strided, strided);
    add(name("add every third"), plus, third, third);
    add(name("add odd size"), plus, normal({n - 3}), normal({n - 3}));
    add(
        name("add number"), [](const Tensor& a) { return a + 1.5; }, matrix);
    add(name("sum transposed axis0"), column_sums, transposed);
    add(name("sum rows of 3 axis0"), column_sums, normal({n / 3, 3}));
    add(name("sum every other"), total, strided);
    add(
        name("softmax"), [](const Tensor& a) { return softmax(a, 1); }, matrix);
    for (const auto& [type, dtype] :
         {std::pair(" float64", L::float64), std::pair(" bfloat16", L::bfloat16)}) {
      add(name("add") + type, plus, normal({n}, dtype), normal({n}, dtype));
      add(
          name("exp") + type, [](const Tensor& a) { return exp(a); }, normal({n}, dtype));
      add(name("sum") + type, total, normal({n}, dtype));
      add_chains("beside/", type, eager_sum, n, dtype);
    }
  }
};

}  // namespace bench
