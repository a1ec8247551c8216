#pragma once

#include <spool/spool.hpp>

namespace example {

/// Maps images of 784 pixels to a score for each of 10 classes.
inline spool::nn::Sequential make_mlp() {
  using namespace spool::nn;
  return Sequential(Flatten(), Linear(784, 256), ReLU(), Linear(256, 128), ReLU(), Linear(128, 10));
}

/// Maps (batch, 1, 28, 28) to a score for each of 10 classes.
inline spool::nn::Sequential make_cnn() {
  using namespace spool::nn;
  return Sequential(Conv2d(1, 16, 3, {.padding = 1}), BatchNorm2d(16), ReLU(), MaxPool2d(2),
                    Conv2d(16, 32, 3, {.padding = 1}), BatchNorm2d(32), ReLU(), MaxPool2d(2),
                    Flatten(), Linear(32 * 7 * 7, 128), ReLU(), Linear(128, 10));
}

}  // namespace example
