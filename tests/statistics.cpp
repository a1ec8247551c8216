// Generators, the default dtype, and special functions where the tables do not reach.
#include "catch.hpp"
#include "support/testing.hpp"

#include <numbers>
#include <thread>

using namespace testing;

namespace {

Tensor every_draw(const Generator& generator) {
  const TensorOptions options{.dtype = float64, .device = device, .generator = generator};
  const Tensor uniform = rand({5}, options);
  return cat({uniform, randn_like(uniform, {.generator = generator}), randint(0, 9, {5}, options),
              randperm(5, options), bernoulli(uniform, {generator}),
              multinomial(uniform, 3, false, {generator}).to(float64)});
}

Tensor slope(const std::function<Tensor(const Tensor&)>& f, const Tensor& x) {
  return vjp([&](const Tensor& a) { return f(a).sum(); }, x, {}, {.create_graph = true}).second;
}

}  // namespace

TEST_CASE("a generator is a stream of its own, which can be saved") {
  static constexpr TensorOptions still_a_plain_value{.dtype = float64};
  const Generator generator(5);
  const Tensor process = get_rng_state(), first = every_draw(generator);
  CHECK_CLOSE(get_rng_state(), process);
  CHECK_CLOSE(every_draw(Generator(5)), first);
  manual_seed(5);
  CHECK_CLOSE(rand({5}, still_a_plain_value), first.slice(0, 0, 5));

  const TemporaryFolder folder;
  save(folder / "chain.safetensors", {{"state", generator.get_state()}});
  const Tensor second = every_draw(generator);
  CHECK(difference(second, first) != no_problem);
  const Generator resumed;
  resumed.set_state(load(folder / "chain.safetensors").at("state"));
  Tensor again;
  std::thread([&] { again = every_draw(resumed); }).join();
  CHECK_CLOSE(again, second);
  resumed.manual_seed(5);
  CHECK_CLOSE(every_draw(resumed), first);
  CHECK_FAILS(resumed.set_state(zeros({2})), "set_state", "int64");
}

TEST_CASE("checkpoints and captured steps draw from a generator as plain code does") {
  const Generator generator(1), twin(1);
  const auto noisy = [](const Generator& source) {
    return [&](const Tensor& x) { return sin(x * randn_like(x, {.generator = source})); };
  };
  const Tensor x = leaf({1, 2, 3});
  CHECK_CLOSE(grad({checkpoint(noisy(generator), x).sum()}, {x})[0],
              grad({noisy(twin)(x).sum()}, {x})[0], 1e-15);
  const auto step = capture(noisy(generator));
  for (int call = 0; call < 5; ++call) CHECK_CLOSE(step(x.detach()), noisy(twin)(x), 1e-15);
}

TEST_CASE("the default dtype is that of numbers, factories and layers") {
  const Tensor x = make({0, 1}), count = make({1, 2}, int64);
  const auto choose = [](auto a) { return where(a > 0.5, 0.1, 0.2); };
  const auto all = [&] {
    return Tensors{choose(x),
                   fuse(choose)(x),
                   count / 3,
                   count * 0.1,
                   exp(count),
                   logsumexp(count),
                   zeros({1}),
                   empty({1}),
                   tensor({0.1}),
                   full({1}, 0.1),
                   arange(0.0, 1.0),
                   eye(1),
                   linspace(0, 1, 2),
                   rand({1}),
                   randn({1}),
                   nn::Linear(1, 1).weight,
                   real(tensor(Complex(1, 2)))};
  };
  for (const DType dtype : {float32, float64, float32}) {
    const DefaultDtype setting(dtype);
    CHECK(get_default_dtype() == dtype);
    for (const Tensor& each : all()) CHECK(each.dtype() == dtype);
    CHECK_CLOSE(choose(x), make({0.2, 0.1}, dtype));
    CHECK((x.to(float32) * 0.1).dtype() == float32);
  }
  CHECK_FAILS(set_default_dtype(int32), "set_default_dtype", "int32");
}

TEST_CASE("derivatives of special functions hold in the tails") {
  using T = const Tensor&;
  const auto hazard = [](T x) { return slope([](T a) { return log_ndtr(a); }, x); };
  const Tensor far = make({-1e150, -1e8, -100, -20.5, -19.5, 40});
  // From mpmath, with 50 digits.
  CHECK_CLOSE(hazard(far),
              {1e150, 1e8, 100.00999800099926, 20.548551052435849, 19.551015802580621, 0}, 1e-13);
  CHECK_CLOSE(slope(hazard, far),
              {-1, -1, -0.99990005995005174, -0.99765377962752926, -0.99741076243504977, 0}, 1e-9);
  const auto trigamma = [](T x) { return slope([](T a) { return digamma(a); }, x); };
  constexpr double pi_squared = std::numbers::pi * std::numbers::pi;
  CHECK_CLOSE(trigamma(make({1, 0.5, -0.5, 1e-100, inf})),
              {pi_squared / 6, pi_squared / 2, pi_squared / 2 + 4, 1e200, 0}, 1e-15);
  CHECK_CLOSE(slope(trigamma, make({1})), {-2 * 1.2020569031595942}, 1e-14);
  CHECK_CLOSE(slope([](T y) { return xlogy(0, y); }, make({0, 2})), {0, 0});
  CHECK_CLOSE(slope([](T x) { return ndtr(x) + erfc(x); }, make({-inf, inf})), {0, 0});
}

TEST_CASE("complex roots and logarithms keep to their side of the cut, and to the range") {
  const std::vector<Complex> points{
      {-4, 0.0}, {-4, -0.0}, {1e308, -1e308}, {0, 5e-324}, {1, 1e-12}};
  const Tensor z = from_vector(points).to(device);
  const auto roots = sqrt(z).to_vector<Complex>(), logarithms = log(z).to_vector<Complex>();
  for (std::size_t i = 0; i < points.size(); ++i) {
    CAPTURE(points[i]);
    for (const auto& [found, due] : {std::pair(roots[i], std::sqrt(points[i])),
                                     std::pair(logarithms[i], std::log(points[i]))}) {
      CHECK(std::abs(found.real() - due.real()) <= 1e-15 * std::abs(due.real()));
      CHECK(std::abs(found.imag() - due.imag()) <= 1e-15 * std::abs(due.imag()));
    }
  }
}

TEST_CASE("options do not outlive their generator unnoticed, and backward does not reseed one") {
  const TensorOptions stale{.generator = Generator(5)};
  CHECK_FAILS(randn({2}, stale), "Generator", "destroyed");
  const Generator generator;
  const Tensor y = checkpoint(
      [&](const Tensor& x) {
        generator.manual_seed(7);
        return sin(x * randn_like(x, {.generator = generator}));
      },
      leaf(1.0));
  const Tensor state = generator.get_state();
  y.backward();
  CHECK_CLOSE(generator.get_state(), state);
}
