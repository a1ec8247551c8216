#pragma once

#include "workloads.hpp"

// Programs from other fields. Nothing is tuned on these, so they show what unseen code gets.

namespace bench {

/// Smooths an image within a 5 x 5 window, less so across its edges.
inline constexpr auto bilateral_filter = [](const auto& image, const auto& sharpness) {
  const std::int64_t height = image.size(0) - 4, width = image.size(1) - 4;
  const auto shifted = [&](std::int64_t down, std::int64_t right) {
    return image.slice(0, down, down + height).slice(1, right, right + width);
  };
  const auto centre = shifted(2, 2);
  auto total = zeros_like(centre), weights = zeros_like(centre);
  for (int down = 0; down < 5; ++down) {
    for (int right = 0; right < 5; ++right) {
      const auto neighbour = shifted(down, right);
      const double distance = (down - 2) * (down - 2) + (right - 2) * (right - 2);
      const auto weight = exp(-sharpness * square(neighbour - centre) - distance / 4);
      total = total + weight * neighbour;
      weights = weights + weight;
    }
  }
  return total / weights;
};

/// Marches unit `rays` of (pixels, 3) towards a sphere that melts into a floor, and shades by
/// depth.
inline constexpr auto sphere_tracer = [](const auto& rays, const auto& centre, const auto& radius,
                                         const auto& photograph) {
  auto depth = zeros_like(photograph);
  for (int step = 0; step < 12; ++step) {
    const auto point = rays * depth.unsqueeze(1);
    const auto sphere = sqrt(square(point - centre).sum(1)) - radius;
    const auto floor = point.select(1, 1) + 2;
    const auto blend = clamp(0.5 + (floor - sphere), 0, 1);
    const auto distance = floor + (sphere - floor) * blend - 0.5 * blend * (1 - blend);
    depth = clamp(depth + distance, 0, 20);
  }
  return square(exp(-0.2 * depth) - photograph).mean();
};

/// Non-negative factors of `counts` under the Kullback-Leibler divergence, by multiplicative steps.
inline constexpr auto matrix_factorisation = [](const auto& counts, auto left, auto right) {
  for (int step = 0; step < 5; ++step) {
    right =
        right * matmul(left.t(), counts / (matmul(left, right) + 1e-9)) / left.sum(0).unsqueeze(1);
    left = left * matmul(counts / (matmul(left, right) + 1e-9), right.t()) / right.sum(1);
  }
  const auto model = matmul(left, right) + 1e-9;
  return (counts * log(counts / model + 1e-9) - counts + model).sum();
};

/// Damped, driven pendulums, stepped by the midpoint rule and compared with their final angles.
inline constexpr auto pendulums = [](auto angle, auto speed, const auto& damping,
                                     const auto& observed) {
  const double dt = 0.02;
  for (int step = 0; step < 20; ++step) {
    const auto acceleration = [&](const auto& at, const auto& moving, double time) {
      return -9.81 * sin(at) - damping * moving * abs(moving) + std::cos(2 * time);
    };
    const auto half_angle = angle + 0.5 * dt * speed;
    const auto half_speed = speed + 0.5 * dt * acceleration(angle, speed, step * dt);
    angle = angle + dt * half_speed;
    speed = speed + dt * acceleration(half_angle, half_speed, (step + 0.5) * dt);
  }
  return square(angle - observed).mean();
};

/// The focal and Dice losses of a segmentation, for (images, pixels).
inline constexpr auto segmentation_loss = [](const auto& logits, const auto& truth) {
  const auto probability = sigmoid(logits);
  const auto right = probability * truth + (1 - probability) * (1 - truth);
  const auto focal = -(0.25 * truth + 0.75 * (1 - truth)) * square(1 - right) * log(right + 1e-7);
  const auto dice =
      (2 * (probability * truth).sum(1) + 1) / (probability.sum(1) + truth.sum(1) + 1);
  return focal.mean() + (1 - dice).mean();
};

template <class L>
void add_untuned_programs(Workloads<L>& w) {
  const auto parameter = [&](double value) {
    return w.leaf([=] { return full_like(L::randn({}), value); });
  };
  const auto positive = [](const Sizes& shape) { return [=] { return abs(L::randn(shape)); }; };
  for (const bool large : {false, true}) {
    const Sizes image = large ? Sizes{480, 640} : Sizes{150, 200};
    w.add_with_backward(sized("untuned/bilateral filter", image), bilateral_filter,
                        w.variable(image), parameter(0.5));

    const std::int64_t pixels = large ? 250'000 : 20'000;
    const auto rays = [=] {
      const auto directions = L::randn({pixels, 3});
      return directions / sqrt(square(directions).sum(1, true));
    };
    w.add_with_backward(sized("untuned/sphere tracer", {pixels}), sphere_tracer, rays,
                        w.leaf([] { return L::randn({3}) + 3; }), parameter(1), positive({pixels}));

    const std::int64_t rows = large ? 2000 : 300, columns = large ? 1000 : 200, rank = 12;
    w.add(sized("untuned/matrix factorisation", {rows, columns, rank}), matrix_factorisation,
          positive({rows, columns}), positive({rows, rank}), positive({rank, columns}));

    const Sizes swings{large ? 300'000 : 20'000};
    w.add_with_backward(sized("untuned/pendulums", swings), pendulums, w.variable(swings),
                        w.normal(swings), parameter(0.1), w.normal(swings));

    const Sizes masks = large ? Sizes{16, 256 * 256} : Sizes{8, 64 * 64};
    w.add_with_backward(sized("untuned/segmentation loss", masks), segmentation_loss,
                        w.variable(masks), [=] { return (L::randn(masks) > 0.5).to(L::float32); });
  }
}

}  // namespace bench
