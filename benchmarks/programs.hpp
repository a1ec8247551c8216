#pragma once

#include "workloads.hpp"

#include <numbers>

// Whole programs in plain eager code, as a user would write them, at two sizes each.

namespace bench {

/// The price of an Asian option. `noise` is (steps, paths).
inline constexpr auto monte_carlo = [](const auto& spot, const auto& rate, const auto& volatility,
                                       const auto& noise) {
  const std::int64_t steps = noise.size(0);
  const double dt = 1.0 / static_cast<double>(steps), strike = 100;
  const auto drift = (rate - 0.5 * volatility * volatility) * dt;
  auto price = spot;
  auto total = zeros_like(noise[0]);
  for (std::int64_t step = 0; step < steps; ++step) {
    price = price * exp(drift + volatility * std::sqrt(dt) * noise[step]);
    total = total + price;
  }
  return exp(-rate) * relu(total / steps - strike).mean();
};

/// A Lennard-Jones energy, softened so that a point may meet itself.
inline constexpr auto pairwise_energy = [](const auto& points) {
  const auto apart = points.unsqueeze(1) - points.unsqueeze(0);
  const auto inverse_square = 1 / ((apart * apart).sum(2) + 0.5);
  const auto inverse_sixth = inverse_square * inverse_square * inverse_square;
  return (inverse_sixth * inverse_sixth - inverse_sixth).sum();
};

/// Heat spreads over a plate whose edge stays cold, and is compared with what was measured.
inline constexpr auto stencil = [](auto heat, const auto& diffusivity, const auto& measured) {
  for (int step = 0; step < 30; ++step) {
    const auto rows = heat.slice(0, 1, -1), columns = heat.slice(1, 1, -1);
    const auto centre = rows.slice(1, 1, -1);
    const auto laplacian = rows.slice(1, 0, -2) + rows.slice(1, 2) + columns.slice(0, 0, -2) +
                           columns.slice(0, 2) - 4 * centre;
    heat = pad(centre + diffusivity * laplacian, {1, 1, 1, 1});
  }
  return square(heat - measured).mean();
};

inline constexpr auto normalisation = [](const auto& x, const auto& scale, const auto& shift) {
  const auto centred = x - x.mean(-1, true);
  return centred * rsqrt((centred * centred).mean(-1, true) + 1e-5) * scale + shift;
};

/// The negative log-likelihood of a mixture of Gaussians with diagonal covariances.
inline constexpr auto mixture = [](const auto& points, const auto& means, const auto& log_scales,
                                   const auto& logits) {
  const auto z = (points.unsqueeze(1) - means) * exp(-log_scales);
  const auto log_densities = (-0.5 * z * z - log_scales).sum(2);
  return -(log_densities + log_softmax(logits, 0)).logsumexp(1).mean();
};

inline constexpr auto nearest_centres = [](const auto& points, const auto& centres) {
  return sqrt(square(points.unsqueeze(1) - centres).sum(2)).amin(1).mean();
};

/// An LSTM over a `sequence` of (steps, batch, features).
inline constexpr auto recurrent_cell = [](const auto& sequence, const auto& input_weight,
                                          const auto& hidden_weight, const auto& bias) {
  auto hidden = zeros_like(sequence[0]), cell = zeros_like(sequence[0]);
  for (std::int64_t step = 0; step < sequence.size(0); ++step) {
    const auto gates =
        (linear(sequence[step], input_weight, bias) + linear(hidden, hidden_weight)).chunk(4, 1);
    cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
    hidden = sigmoid(gates[3]) * tanh(cell);
  }
  return square(hidden).mean();
};

/// How far a network is from solving u'' = -sin(pi x).
template <class L>
inline constexpr auto poisson_residual = [](const auto& x, const auto& w1, const auto& b1,
                                            const auto& w2, const auto& b2, const auto& w3) {
  const auto u = linear(tanh(linear(tanh(linear(x, w1, b1)), w2, b2)), w3);
  return square(L::derivative(L::derivative(u, x), x) + sin(std::numbers::pi * x)).mean();
};

template <class L>
void add_programs(Workloads<L>& w, bool large) {
  const auto parameter = [&](double value) {
    return w.leaf([=] { return full_like(L::randn({}), value); });
  };
  const auto add = [&](const std::string& name, const Sizes& sizes, auto program, auto... makers) {
    w.add_with_backward(sized("programs/" + name, sizes), program, makers...);
  };

  const Sizes paths{36, large ? 200'000 : 10'000};
  add("Monte Carlo paths", paths, monte_carlo, parameter(100), parameter(0.03), parameter(0.2),
      w.normal(paths));

  const Sizes particles{large ? 1500 : 300, 3};
  add("pairwise energy", particles, pairwise_energy, w.variable(particles));

  const Sizes grid = large ? Sizes{500, 500} : Sizes{100, 100};
  add("stencil over a grid", grid, stencil, w.variable(grid), parameter(0.2), w.normal(grid));

  const Sizes rows = large ? Sizes{4000, 1024} : Sizes{500, 256};
  add("normalisation written out", rows, normalisation, w.variable(rows), w.variable({rows[1]}),
      w.variable({rows[1]}));

  const std::int64_t count = large ? 10'000 : 2000, clusters = large ? 32 : 10,
                     features = large ? 16 : 4;
  const auto points = w.normal({count, features}), centres = w.variable({clusters, features});
  add("mixture likelihood", {count, clusters, features}, mixture, points, centres,
      w.weight({clusters, features}), w.variable({clusters}));
  add("distances to centres", {count, clusters, features}, nearest_centres, points, centres);

  const std::int64_t width = large ? 256 : 64;
  const Sizes sequence{40, large ? 64 : 16, width};
  add("recurrent cell written out", sequence, recurrent_cell, w.normal(sequence),
      w.weight({4 * width, width}), w.weight({4 * width, width}), w.variable({4 * width}));

  const std::int64_t samples = large ? 4000 : 250, hidden = large ? 64 : 32;
  add("second derivatives in a loss", {samples, hidden}, poisson_residual<L>,
      w.variable({samples, 1}), w.weight({hidden, 1}), w.variable({hidden}),
      w.weight({hidden, hidden}), w.variable({hidden}), w.weight({1, hidden}));
}

template <class L>
void add_programs(Workloads<L>& workloads) {
  for (const bool large : {false, true}) add_programs(workloads, large);
}

}  // namespace bench
