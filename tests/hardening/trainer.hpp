#pragma once

#include "support/testing.hpp"

namespace testing {

/// A small classifier of three classes, with Adam.
class Trainer {
 public:
  enum Kind { mlp, cnn, transformer, checkpointed };

  explicit Trainer(Kind kind) : kind_(kind), net(make_net(kind)), optimizer(net.parameters()) {}

  /// Random inputs and labels.
  std::pair<Tensor, Tensor> batch(std::int64_t size) const {
    return {kind_ == transformer ? randint(0, 5, {size, 4}, on(int64))
            : kind_ == cnn       ? randn({size, 2, 6, 6}, on(float32))
                                 : randn({size, 12}, on(float32)),
            randint(0, 3, {size}, on(int64))};
  }

  void step(const std::pair<Tensor, Tensor>& batch) {
    optimizer.zero_grad();
    spool::cross_entropy(net(batch.first), batch.second).backward();
    optimizer.step();
  }

 private:
  static nn::Sequential make_net(Kind kind) {
    manual_seed(kind);
    nn::Sequential net;
    if (kind == mlp) net = nn::Sequential(nn::Linear(12, 24), nn::ReLU());
    if (kind == cnn)
      net = nn::Sequential(nn::Conv2d(2, 6, 3, {.bias = false}), nn::BatchNorm(6), nn::ReLU(),
                           nn::MaxPool2d(2), nn::Flatten());
    if (kind == transformer)
      net = nn::Sequential(
          nn::Embedding(5, 6), nn::LayerNorm(6),
          nn::MultiheadAttention(6, 2, {.bias = false, .batch_first = true, .is_causal = true}),
          nn::GELU(), nn::Flatten());
    if (kind == checkpointed)
      net = nn::Sequential(nn::Linear(12, 24), [](const Tensor& x) {
        return checkpoint([](const Tensor& h) { return dropout(tanh(h), 0.25); }, x);
      });
    net.append(nn::Linear(24, 3));
    net.to(device);
    return net;
  }

  Kind kind_;

 public:
  nn::Sequential net;
  optim::Adam optimizer;
};

}  // namespace testing
