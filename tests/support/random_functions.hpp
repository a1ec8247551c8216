#pragma once

#include "support/testing.hpp"

#include <random>

namespace testing {

/// A function drawn from a seed, which runs on tensors and on traced values alike.
struct RandomExpression {
  unsigned seed;
  bool
      bounded;  ///< Leaves out ops that blow rounding errors up, so that gradients can be compared.

  template <class T>
  T operator()(T x, T y, T z) const {
    std::mt19937 engine(seed);
    std::vector<T> pool{x, y, z, x - y + z};
    for (int step = 0; step < 10; ++step) {
      const T a = pool[pool.size() - 1 - engine() % 2];
      const T b = pool[engine() % pool.size()];
      const T c = pool[engine() % pool.size()];
      const double number = static_cast<int>(engine() % 9) * 0.3 - 1.2;
      pool.push_back(apply(engine() % (bounded ? 16 : 22), a, b, c, number));
    }
    return pool.back() + pool[3] * 0.5;
  }

  template <class T>
  static T apply(unsigned op, const T& a, const T& b, const T& c, double number) {
    switch (op) {
      case 0: return a + b;
      case 1: return b - a * c;
      case 2: return a * b;
      case 3: return maximum(a, b);
      case 4: return minimum(a, b, Ties::second);
      case 5: return where(a < b, c, a);
      case 6: return where(a >= number || !(b != c), b, number);
      case 7: return heaviside(a, b) + a;
      case 8: return tanh(a);
      case 9: return sigmoid(a);
      case 10: return relu(a) - abs(b);
      case 11: return number - a;
      case 12: return a * logical_xor(b > 0, c);
      case 13: return pow(a, 2);
      case 14: return a.to(float64) * (b <= c.to(float64));
      case 15: return a + b.detach();
      case 16: return a / b;
      case 17: return exp(a) - log(b);
      case 18: return sqrt(a);
      case 19: return a % b;
      case 20: return floor_divide(a, b);
      default: return pow(a, b);
    }
  }
};

template <class T>
T folded(unsigned op, const T& x, const Dims& dims, bool keepdim) {
  switch (op % 5) {
    case 0: return sum(x, dims, keepdim);
    case 1: return mean(x, dims, keepdim);
    case 2: return amax(x, dims, keepdim);
    case 3: return amin(x, dims, keepdim);
    default: return logsumexp(x, dims, keepdim);
  }
}

/// With a fold's gradient, and few of its digits. The order of a sum then cannot make or break a
/// tie.
template <class T>
T coarse_fold(unsigned op, const T& x, const Dims& dims, bool keepdim) {
  const T exact = folded(op, x, dims, keepdim);
  return exact + where(isfinite(exact), floor(exact * 1024 + 0.3183) / 1024 - exact, 0).detach();
}

/// A function of three tensors that broadcast to three dimensions, drawn from a seed. It runs on
/// tensors and on traced values alike.
struct RandomFolds {
  unsigned seed;
  unsigned first_dim = 0;  ///< Those before it are never folded.

  template <class T>
  T operator()(T x, T y, T z) const {
    std::mt19937 engine(seed);
    const auto any_dim = [&] { return static_cast<int>(first_dim + engine() % (3 - first_dim)); };
    const int usual_dim = any_dim();
    std::vector<T> pool{x, x * y, x + z};
    for (int step = 0; step < 6; ++step) {
      const T a = pool.back(), b = pool[engine() % pool.size()];
      const int dim = engine() % 4 != 0 ? usual_dim : any_dim();
      switch (engine() % 8) {
        case 0: pool.push_back(a * y - b); break;
        case 1: pool.push_back(tanh(a) + z); break;
        case 2: pool.push_back(where(b > 0, a, z)); break;
        case 3: pool.push_back(b * tanh(coarse_fold(engine(), a, dim, true))); break;
        case 4:
          pool.push_back(first_dim == 0 ? b - tanh(coarse_fold(engine(), a, {}, false)) : b - a);
          break;
        case 5: pool.push_back(b - coarse_fold(engine(), a, dim, true) * 0.25); break;
        default: pool.push_back(coarse_fold(engine(), a, dim, true));
      }
    }
    const unsigned ending = engine() % 5;
    if (ending < 2) return ending == 0 ? pool.back() : pool.back() + x;
    const T rows = coarse_fold(engine(), pool.back() + x, usual_dim, false);
    if (ending == 2) return rows;
    return ending == 3 || first_dim != 0 ? sin(rows) * 2 : folded(engine(), sin(rows), {}, false);
  }
};

}  // namespace testing
