// Spool under the floating-point environment of its host program: traps, flags and rounding.
#include "catch.hpp"
#include "hardening/trainer.hpp"
#include "support/op_table.hpp"

#include <cfenv>

using namespace testing;

namespace {

constexpr int alarms = FE_INVALID | FE_DIVBYZERO;

/// Changes the environment of this thread and its OpenMP team, for a scope.
class Environment {
 public:
  explicit Environment(void (*change)()) {
    set_num_threads(3);
#pragma omp parallel num_threads(3)
    change();
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() {
#pragma omp parallel num_threads(3)
    std::fesetenv(FE_DFL_ENV);
    set_num_threads(threads_);
  }

 private:
  int threads_ = get_num_threads();
};

int alarms_of(const std::function<void()>& action) {
  std::feclearexcept(FE_ALL_EXCEPT);
  action();
  return std::fetestexcept(alarms);
}

/// Every elementwise op, forward and backward, on lengths that leave lanes over.
void each_elementwise_op(const std::function<void(const std::function<void()>&)>& run) {
  for (const OpRow& row : op_table()) {
    const ops::Entry& entry = *ops::find(row.name);
    for (const DType dtype : entry.dtypes) {
      CAPTURE(row.name, dtype);
      const bool has_gradient = entry.has_gradient && dtype >= float16;
      Tensors inputs;
      for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
        const Tensor unit = linspace(0.05, 0.95, 19, on(float64));
        const Tensor x = i == 0 ? row.low + unit * (row.high - row.low) + 0.01 : 1 + unit;
        inputs.push_back(row.name == "where" && i == 0 ? x > 0
                                                       : x.to(dtype).requires_grad_(has_gradient));
      }
      run([&] {
        const Tensor result = ops::call(row.name, inputs);
        if (result.requires_grad()) result.backward(ones_like(result));
      });
    }
  }
}

/// Folds, products and layers, on several threads, with infinities where they are valid.
Tensor layers_and_folds(const Tensor& x) {
  const Tensor masked = where(x > 1, -inf, x);
  const Tensor heads = x.reshape({2, 4, 75, 101});
  return cat({softmax(masked, 1).flatten(), logsumexp(masked, 1), masked.amax(0), x.var(0),
              masked.sort(1).values.flatten(), masked.cumsum(0).flatten(), exp(x).flatten(),
              round(x * 3).flatten(), matmul(x, x.t()).flatten(),
              conv2d(heads, heads.slice(2, 0, 3).slice(3, 0, 3)).flatten(),
              max_pool2d(heads, 3).flatten(),
              scaled_dot_product_attention(heads, heads, heads, {.is_causal = true, .scale = 0.125})
                  .flatten()});
}

}  // namespace

TEST_CASE("valid input raises neither the invalid flag nor that of division by zero") {
  if (!device.is_cpu()) return;
  each_elementwise_op([](const auto& op) { CHECK(alarms_of(op) == 0); });
  CHECK(alarms_of([] { std::ignore = pow(full({3}, 0.5, on(float64)), 1.5); }) == 0);
  for (const DType dtype : {bfloat16, float32, float64})
    CHECK(alarms_of([&] { layers_and_folds(randn({600, 101}, on(dtype))); }) == 0);
  for (const auto kind :
       {Trainer::mlp, Trainer::cnn, Trainer::transformer, Trainer::checkpointed}) {
    Trainer trainer(kind);
    CHECK(alarms_of([&] { trainer.step(trainer.batch(5)); }) == 0);
  }
}

TEST_CASE("the host program's flags stay raised") {
  std::feraiseexcept(FE_DIVBYZERO);
  CHECK_CLOSE(pow(full({3}, 4, on(float64)), 1.5), {8, 8, 8}, 1e-15);
  CHECK(std::fetestexcept(FE_DIVBYZERO) != 0);
  std::feclearexcept(FE_ALL_EXCEPT);
}

TEST_CASE("results are the same under traps and in every rounding mode, which stay set") {
  if (!device.is_cpu()) return;
  const std::array<void (*)(), 3> changes{[] { feenableexcept(alarms | FE_OVERFLOW); },
                                          [] { std::fesetround(FE_UPWARD); },
                                          [] { std::fesetround(FE_TOWARDZERO); }};
  for (const DType dtype : {float32, float64}) {
    const Tensor x = randn({600, 101}, on(dtype));
    Tensor expected;
    {
      const Environment usual([] {});
      expected = layers_and_folds(x);
    }
    for (const auto change : changes) {
      Tensor actual;
      {
        std::feclearexcept(FE_ALL_EXCEPT);
        const Environment changed(change);
        const std::pair mode(fegetexcept(), std::fegetround());
        actual = layers_and_folds(x);
        CHECK(mode == std::pair(fegetexcept(), std::fegetround()));
      }
      CHECK_SAME_BITS(actual, expected);
    }
  }
  const Environment trapping(changes[0]);
  each_elementwise_op([](const auto& op) { op(); });
}

#ifdef __x86_64__
TEST_CASE("every thread follows the caller's flushing of subnormals, and float16 keeps its own") {
  if (!device.is_cpu()) return;
  const Tensor tiny = full({200'000}, 1e-40, on(float32)), half = full({19}, 0x1p-20, on(float16));
  Tensor doubled, widened;
  {
    const Environment usual([] {});
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
    doubled = tiny * 2;
    widened = half.to(float32);
  }
  CHECK_CLOSE(doubled.amax(), make(0));
  CHECK_CLOSE(widened, full({19}, 0x1p-20));
}
#endif
