// The fused chains as the loops that a person would write, for this CPU and with fast math. They
// allocate nothing and mind no NaN or tie, so they are the limit for any library.
#include "serve.hpp"

#include <memory>
#include <random>

namespace {

/// Below this many elements, a second thread costs more than it gains.
constexpr std::int64_t least_for_threads = 16 << 10;

using Floats = std::vector<float>;

Floats normal(std::int64_t n) {
  static std::mt19937 engine;
  std::normal_distribution<float> draw;
  Floats values(n);
  for (float& value : values) value = draw(engine);
  return values;
}

template <class Term>
float sum(std::int64_t n, Term term) {
  float total = 0;
#pragma omp parallel for simd reduction(+ : total) firstprivate(term) if (parallel : n >= least_for_threads)
  for (std::int64_t i = 0; i < n; ++i) total += term(i);
  return total;
}

struct Gate {
  template <bool Backward>
  float at(std::int64_t i) const {
    const float a = x[i], b = y[i], c = z[i];
    const bool is_product = (a > b) & (c < 0.5F);
    const float inner = is_product ? a * b : a + b;
    const float h = is_product ? std::max(inner, c) : std::min(inner, c);
    if (Backward) {
      const float slope = h == inner ? 2 * h : 0;
      dx[i] = slope * (is_product ? b : 1) + 0.5F;
      dy[i] = slope * (is_product ? a : 1);
      dz[i] = 2 * h - slope;
    }
    return h * h + a * 0.5F;
  }

  const float *x, *y, *z;
  float *dx, *dy, *dz;
};

struct Gelu {
  template <bool Backward>
  float at(std::int64_t i) const {
    constexpr float scale = 0.7978845608F, cubic = 0.044715F;
    const float a = x[i];
    // The C library has a vector exp on more systems than a vector tanh.
    const float t = 1 - 2 / (std::exp(2 * scale * (a + cubic * a * a * a)) + 1);
    if (Backward) dx[i] = 0.5F * (1 + t + a * (1 - t * t) * scale * (1 + 3 * cubic * a * a));
    return 0.5F * a * (1 + t);
  }

  const float* x;
  float* dx;
};

volatile float result;

/// The loss, and then in a second pass the gradients; or else both at once.
template <class Chain, std::size_t... I>
bench::Run passes(std::int64_t n, bool at_once, std::index_sequence<I...> /*arrays*/) {
  const auto arrays = std::make_shared<std::vector<Floats>>();
  while (arrays->size() < sizeof...(I)) arrays->push_back(normal(n));
  return [=] {
    const Chain chain{(*arrays)[I].data()...};
    if (!at_once) result = sum(n, [=](std::int64_t i) { return chain.template at<false>(i); });
    result = sum(n, [=](std::int64_t i) { return chain.template at<true>(i); });
  };
}

}  // namespace

int main() {
  std::vector<bench::Workload> list;
  for (const std::int64_t n : {4 << 10, 256 << 10, 16 << 20}) {
    const std::string size = bench::label(n);
    const auto gate = [=](bool at_once) {
      return [=] { return passes<Gate>(n, at_once, std::make_index_sequence<6>()); };
    };
    list.push_back({"chain/gate " + size + " | fused", gate(false)});
    list.push_back({"chain/gate " + size + " | value_and_grad", gate(true)});
    list.push_back({"chain/gelu_chain " + size + " | fused",
                    [=] { return passes<Gelu>(n, false, std::make_index_sequence<2>()); }});
  }
  bench::serve(
      list, [] {}, [] {});
}
