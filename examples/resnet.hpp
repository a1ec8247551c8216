#pragma once

#include <spool/spool.hpp>

// ResNet-18, with the parameter names of timm and torchvision.

namespace example {

namespace nn = spool::nn;

inline nn::Conv2d convolution(std::int64_t in, std::int64_t out, std::int64_t size,
                              std::int64_t stride) {
  return {in, out, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

struct ResidualBlock : nn::CallableModule<ResidualBlock> {
  ResidualBlock(std::int64_t in, std::int64_t out) : in(in), out(out) {}

  spool::Tensor forward(const spool::Tensor& x) const {
    return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x));
  }

  std::int64_t in, out;
  nn::Conv2d conv1 = register_module("conv1", convolution(in, out, 3, out / in));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(out));
  nn::Conv2d conv2 = register_module("conv2", convolution(out, out, 3, 1));
  nn::BatchNorm2d bn2 = register_module("bn2", nn::BatchNorm2d(out));
  nn::Sequential downsample = register_module(
      "downsample", in == out ? nn::Sequential()
                              : nn::Sequential(convolution(in, out, 1, 2), nn::BatchNorm2d(out)));
};

struct ResNet18 : nn::CallableModule<ResNet18> {
  /// The published one has a width of 64, and 1,000 classes.
  ResNet18(std::int64_t width, std::int64_t classes) : width(width), classes(classes) {}

  spool::Tensor forward(spool::Tensor x) const {
    x = max_pool2d(relu(bn1(conv1(x))), 3, {.stride = 2, .padding = 1});
    return fc(adaptive_avg_pool2d(layer4(layer3(layer2(layer1(x)))), 1).flatten(1));
  }
  static nn::Sequential stage(std::int64_t in, std::int64_t out) {
    return nn::Sequential(ResidualBlock(in, out), ResidualBlock(out, out));
  }

  std::int64_t width, classes;
  nn::Conv2d conv1 = register_module("conv1", convolution(3, width, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(width));
  nn::Sequential layer1 = register_module("layer1", stage(width, width));
  nn::Sequential layer2 = register_module("layer2", stage(width, 2 * width));
  nn::Sequential layer3 = register_module("layer3", stage(2 * width, 4 * width));
  nn::Sequential layer4 = register_module("layer4", stage(4 * width, 8 * width));
  nn::Linear fc = register_module("fc", nn::Linear(8 * width, classes));
};

}  // namespace example
