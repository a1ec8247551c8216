// Work on many tensors that goes in one launch, or one call of a library.
#include "auto_fusion/setting.hpp"
#include "gpu/gpu.hpp"

using namespace testing;

namespace {

/// Of many sizes, with gradients.
Tensors parameters(int count) {
  manual_seed(1);
  Tensors all;
  for (int i = 0; i < count; ++i) {
    const Shape shape = i == 3 ? Shape{90, 100} : i % 2 == 0 ? Shape{i + 1} : Shape{i, 3};
    all.push_back(randn(shape, on(float32, true)));
    all.back().set_grad(randn(shape, on(float32)));
  }
  return all;
}

}  // namespace

TEST_CASE("clipping and an optimizer's step take a few launches, however many the parameters") {
  const auto train = [](std::int64_t threshold, int count, std::int64_t& launches) {
    const FusionSetting setting(threshold);
    const Tensors all = parameters(count);
    optim::AdamW optimizer(all);
    launches = launches_of([&] {
      optim::clip_grad_norm_(all, 1);
      optimizer.step();
    });
    Tensors flat;
    for (const Tensor& each : all) flat.push_back(each.detach().flatten());
    return cat(flat);
  };
  for (const int count : {7, 40}) {
    std::int64_t listed = 0, single = 0;
    CHECK_SAME_BITS(train(FusionSetting::usual, count, listed),
                    train(FusionSetting::off, count, single));
    if (!is_emulated()) continue;
    CHECK(listed <= 14);
    CHECK(single >= 3 * count);
  }
}

TEST_CASE("a user's own update takes a launch for each op, and keeps its order") {
  const FusionSetting setting(FusionSetting::usual);
  const NoGrad guard;
  Tensors values, speeds;
  for (int i = 1; i <= 150; ++i) {
    values.push_back(full({i}, i, on(float32)));
    speeds.push_back(zeros({i}, on(float32)));
  }
  values.push_back(values[0]);
  speeds.push_back(speeds[0]);
  const auto update = fuse([](Expr value, Expr speed) {
    return std::array{value + speed, speed + 1};
  });
  CHECK(launches_of([&] {
          for (std::size_t i = 0; i < values.size(); ++i)
            update.assign({values[i], speeds[i]}, values[i], speeds[i]);
        }) <= 3);
  CHECK_CLOSE(values[0], Values{1 + 15});
  for (int i = 2; i <= 150; ++i) CHECK_CLOSE(values[i - 1], Values(i, i + 3));
  CHECK(launches_of([&] {
          for (int i = 0; i < 20; ++i) speeds[i].zero_().add_(2);
        }) <= 2);
  CHECK_CLOSE(cat(speeds).slice(0, 0, 210), Values(210, 2));
}

TEST_CASE("heads that are sliced from one projection are multiplied in one call") {
  for (const std::int64_t features : {4, 3}) {
    const Tensor packed = randint(-4, 5, {6, 8, 2, 3, features}, on(float32));
    const auto scores = [](const Tensor& x) {
      return matmul(x.select(2, 0).transpose(1, 2), x.select(2, 1).permute({0, 2, 3, 1}));
    };
    Tensor result;
    const std::int64_t launches = launches_of([&] { result = scores(packed); });
    // cuBLAS cannot take a list of matrices that are not aligned.
    if (is_emulated()) CHECK(launches == (features == 4 ? 2 : 6));
    CHECK_CLOSE(result.to(cpu), scores(packed.to(cpu)));
  }
}
