// AdamW, RMSprop, L-BFGS, groups, clipping and schedules.
#include "catch.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;
using namespace spool::optim;

namespace {

constexpr LineSearch wolfe = LineSearch::strong_wolfe;

/// Rosenbrock's valley, whose minimum is at (1, 1).
struct Valley {
  Tensor loss() const {
    x.zero_grad();
    y.zero_grad();
    const Tensor value = (pow(1 - x, 2) + 10 * pow(y - x * x, 2)).sum();
    value.backward();
    return value;
  }

  Tensor after(int steps, Optimizer optimizer) const {
    for (int i = 0; i < steps; ++i) optimizer.step_with([&] { return loss(); });
    return make({x.item<double>(), y.item<double>()});
  }

  Tensor x = leaf({-1.2});
  Tensor y = leaf({{1}});
};

template <class Kind, class Options>
Tensor descent(int steps, const Options& options) {
  const Valley valley;
  return valley.after(steps, Kind({valley.x, valley.y}, options));
}

Tensor with_gradient(const Tensor& gradient) {
  const Tensor parameter = zeros_like(gradient).requires_grad_();
  parameter.clone().backward(gradient);
  return parameter;
}

/// The rate of group 0 at each of the first steps.
Tensor rates(const Optimizer& optimizer, LRScheduler schedule, int count) {
  Values seen;
  for (int i = 0; i < count; ++i, schedule.step()) seen.push_back(optimizer.lr());
  return from_vector(seen);
}

}  // namespace

// The expected values are PyTorch 2.10's.
TEST_CASE("optimizers take PyTorch's steps") {
  CHECK_CLOSE(descent<AdamW>(5, AdamWOptions{}), {-1.1949433587310705, 1.0049463680787365}, 1e-13);
  CHECK_CLOSE(descent<RMSprop>(5, RMSpropOptions{}), {-1.0299044104102213, 1.1116849357881666},
              1e-13);
  CHECK_CLOSE(
      descent<RMSprop>(
          5, RMSpropOptions{.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true}),
      {-1.0471373572740659, 1.138041542823333}, 1e-13);
  CHECK_CLOSE(descent<LBFGS>(2, LBFGSOptions{.lr = 0.2, .max_iter = 4}),
              {-0.9292802212938829, 0.9645474539491403}, 1e-10);
  CHECK_CLOSE(
      descent<LBFGS>(
          2, LBFGSOptions{.lr = 30, .max_iter = 8, .history_size = 3, .line_search_fn = wolfe}),
      {0.1838757037144768, -0.04412022426073409}, 1e-10);
  CHECK_CLOSE(descent<LBFGS>(2, LBFGSOptions{.lr = 0.001, .max_iter = 8, .line_search_fn = wolfe}),
              {-0.9205890357929117, 0.9836610285325772}, 1e-10);
}

TEST_CASE("each group has its own options and rate") {
  const Valley valley;
  AdamW optimizer({valley.x}, {.lr = 0.1, .weight_decay = 0.3});
  CHECK_FAILS(optimizer.add_param_group({valley.y, valley.x}, {}), "twice");
  CHECK_FAILS(optimizer.add_param_group({valley.y}, {.eps = -1}), "eps");
  optimizer.add_param_group({valley.y}, {.lr = 0.02, .weight_decay = 0});
  CHECK_CLOSE(valley.after(5, optimizer), {-0.7562205172663113, 1.0373003521648558}, 1e-13);
  CHECK(optimizer.group_count() == 2);
  optimizer.set_group_lr(1, 3);
  CHECK((optimizer.lr() == 0.1 && optimizer.group_lr(1) == 3));
  optimizer.set_lr(4);
  CHECK((optimizer.group_lr(0) == 4 && optimizer.group_lr(1) == 4));
  CHECK_FAILS(optimizer.group_lr(2), "no group 2");
}

TEST_CASE("centered RMSprop stays finite under a steady gradient") {
  const Tensor w = with_gradient(linspace(0.1, 3, 200, on(float32)));
  RMSprop optimizer({w}, {.alpha = 0.7, .centered = true});
  for (int i = 0; i < 100; ++i) optimizer.step();
  CHECK((w < 0).all().item<bool>());
}

TEST_CASE("L-BFGS finds a minimum, and backs away from where the loss is NaN") {
  CHECK_CLOSE(descent<LBFGS>(4, LBFGSOptions{.line_search_fn = wolfe}), {1, 1}, 1e-4);
  const Tensor x = leaf({3}, float32);
  const Tensor unused = leaf({5, 6}, float16);
  LBFGS optimizer({x, unused}, {.lr = 50, .max_iter = 100, .line_search_fn = wolfe});
  const NoGrad guard;
  const Tensor first_loss = optimizer.step([&] {
    optimizer.zero_grad();
    const Tensor loss = (x - log(x)).sum();
    loss.backward();
    return loss;
  });
  CHECK_CLOSE(first_loss, Values{3 - std::log(3)}, 1e-6);
  CHECK_CLOSE(x, Values{1}, 1e-2);
  CHECK_CLOSE(unused, {5, 6});
}

TEST_CASE("L-BFGS needs a closure, and survives one that throws") {
  const Valley valley;
  LBFGS optimizer({valley.x, valley.y}, {.line_search_fn = wolfe});
  CHECK_FAILS(optimizer.step(), "closure");
  CHECK_FAILS(optimizer.step([] { return ones({2}); }), "one number");
  CHECK_FAILS(LBFGS({valley.x}, {.history_size = 0}), "history_size");
  int calls = 0;
  CHECK_FAILS(optimizer.step([&] { return ++calls < 2 ? valley.loss() : throw Error("no data"); }),
              "no data");
  CHECK_CLOSE(valley.after(0, optimizer), {-1.2, 1});
  CHECK_CLOSE(valley.after(5, optimizer), {1, 1}, 1e-4);
}

TEST_CASE("clipping by norm scales all gradients together") {
  const Tensor a = with_gradient(make({3, 0}, float16));
  const Tensor b = with_gradient(make(-4, float32));
  const Tensors all{a, b, a, leaf({1}), with_gradient(zeros({0}, on(float32)))};
  CHECK_SAME_BITS(clip_grad_norm_(all, 10), make(5, float32));
  CHECK_CLOSE(clip_grad_norm_(all, inf, {.norm_type = 1}), Values{7});
  CHECK_CLOSE(clip_grad_norm_(all, 10, {.norm_type = inf}), Values{4});
  CHECK_CLOSE(b.grad(), Values{-4});
  CHECK_CLOSE(clip_grad_norm_(all, 2.5), Values{5});
  CHECK_CLOSE(a.grad(), {1.5, 0});
  CHECK_CLOSE(b.grad(), Values{-2}, 1e-6);

  const Tensor exploded = with_gradient(make({3e30, 4e30}, float32));
  CHECK_CLOSE(clip_grad_norm_({exploded}, 1), Values{5e30}, 1e-6);
  CHECK_CLOSE(exploded.grad(), {0.6, 0.8}, 1e-6);
  CHECK_CLOSE(clip_grad_norm_({with_gradient(make({Complex(3, 4)}, complex64))}, 1), Values{5});
  CHECK_CLOSE(clip_grad_norm_({with_gradient(make({1, not_a_number}))}, 1), Values{not_a_number});
  CHECK_CLOSE(clip_grad_norm_({}, 1), Values{0});
  CHECK_FAILS(clip_grad_norm_(all, -1), "max_norm");
  CHECK_FAILS(clip_grad_norm_(all, 1, {.norm_type = 0}), "norm_type");
}

TEST_CASE("clipping by value clamps each element") {
  const Tensor w = with_gradient(make({-inf, -0.25, 3, not_a_number}, bfloat16));
  clip_grad_value_({w, leaf({1})}, 0.5);
  CHECK_CLOSE(w.grad(), {-0.5, -0.25, 0.5, not_a_number});
  CHECK_FAILS(clip_grad_value_({w}, not_a_number), "clip_value");
}

TEST_CASE("schedules follow their curves") {
  SGD optimizer({leaf({1})}, {.lr = 8});
  optimizer.add_param_group({leaf({1})}, {.lr = 16});
  CHECK_CLOSE(rates(optimizer, StepLR(optimizer, 2, {.gamma = 0.5}), 5), {8, 8, 4, 4, 2});
  CHECK(optimizer.group_lr(1) == 4);
  CHECK_CLOSE(rates(optimizer, CosineAnnealingLR(optimizer, 3, {.eta_min = 4}), 5), {8, 7, 5, 4, 5},
              1e-15);
  const LinearLR warm_up(optimizer, {.start_factor = 0, .total_iters = 2});
  const CosineAnnealingLR cosine(optimizer, 2);
  const SequentialLR both(optimizer, {warm_up, cosine}, {3});
  CHECK_CLOSE(rates(optimizer, both, 6), {0, 4, 8, 8, 4, 0}, 1e-15);
  CHECK(both.last_epoch() == 6);
  CHECK_FAILS(rates(optimizer, cosine, 1), "SequentialLR");
  optimizer.set_lr(3);
  CHECK_CLOSE(rates(optimizer, LinearLR(optimizer), 2), {1, 1.4}, 1e-15);

  SGD other({leaf({1})});
  CHECK_FAILS(SequentialLR(other, {cosine}, {}), "another optimizer");
  CHECK_FAILS(SequentialLR(optimizer, {warm_up, cosine}, {}), "one more");
  CHECK_FAILS(SequentialLR(optimizer, {warm_up, cosine, cosine}, {2, 1}), "rise");
  CHECK_FAILS(StepLR(optimizer, 0), "step_size");
  CHECK_FAILS(CosineAnnealingLR(optimizer, 0), "t_max");
}

TEST_CASE("clipping, groups and schedules give a captured step the eager results") {
  const auto train = [](auto make_optimizer, auto wrap) {
    const Valley valley;
    auto optimizer = make_optimizer(valley.x);
    optimizer.add_param_group({valley.y}, {.lr = 0.3, .weight_decay = 0.1});
    CosineAnnealingLR schedule(optimizer, 8);
    const auto step = wrap([&](const Tensor& /*any*/) {
      valley.loss();
      clip_grad_value_({valley.x}, 20);
      const Tensor norm = clip_grad_norm_({valley.x, valley.y}, 5);
      optimizer.step();
      return norm;
    });
    Values seen;
    for (int i = 0; i < 8; ++i, schedule.step()) seen.push_back(values(step(make(0)))[0]);
    return seen;
  };
  const auto compare = [&](auto make_optimizer) {
    CHECK(train(make_optimizer, [](auto step) { return capture(step); }) ==
          train(make_optimizer, std::identity()));
  };
  compare([](const Tensor& x) { return AdamW({x}, {.lr = 0.1}); });
  compare([](const Tensor& x) { return RMSprop({x}, {.momentum = 0.5, .centered = true}); });
}

TEST_CASE("a replay does not leave out a group that was added later") {
  if (!device.is_cuda()) return;
  const Valley valley;
  SGD optimizer({valley.x});
  const auto step =
      capture([&](const Tensor& /*any*/) { optimizer.step_with([&] { return valley.loss(); }); });
  for (int i = 0; i < 2; ++i) step(make(0));
  optimizer.add_param_group({valley.y}, {});
  CHECK_FAILS(step(make(0)), "capture anew");
}
