#pragma once

#include "ops/defs/common.hpp"

// The entries of the losses, and of the functions behind the layers. Windows are square here.

namespace spool::detail::op {

inline constexpr Attribute reduction{"reduction", 1, "0 none, 1 mean, 2 sum"};
inline constexpr Attribute padding{"padding", 0, "on each side"};
inline constexpr Attribute dilation{"dilation", 1, "the step within a window"};
inline constexpr Attribute eps{"eps", 1e-5, "added under the root"};
inline constexpr Input images{"x", "(batch, channels, height, width)"};
inline constexpr Input weight{"weight", "a scale, or undefined"};
inline constexpr Input bias{"bias", "an offset, or undefined"};

inline std::string_view reduction_of(const Call& c) {
  return std::array{"none", "mean", "sum"}[c.integer("reduction", 0, 2)];
}

struct CrossEntropy {
  static constexpr OpInfo info{"cross_entropy", "out = mean(-log_softmax(logits)[target])"};
  static constexpr std::array inputs{Input{"logits", "(batch, classes)"},
                                     Input{"target", "(batch) integer labels"}};
  static constexpr std::array attributes{
      Attribute{"ignore_index", -100, "a label that has no loss"}, reduction,
      Attribute{"label_smoothing", 0, "the share spread over all classes"}};
  static constexpr std::array checkpoints{
      Checkpoint{1, "adds the attributes; a label of -100 was an error"}};
  static Tensor call(const Call& c) {
    return cross_entropy(c[0], c[1],
                         {c.integer("ignore_index"), reduction_of(c), c.real("label_smoothing")});
  }
};

struct LossOp {
  static constexpr auto inputs = x_and_y("the prediction", "the target");
  static constexpr std::array attributes{reduction};
};

struct MseLoss : LossOp {
  static constexpr OpInfo info{"mse_loss", "out = mean((x - y) ^ 2)"};
  static Tensor call(const Call& c) { return mse_loss(c[0], c[1], {reduction_of(c)}); }
};

struct L1Loss : LossOp {
  static constexpr OpInfo info{"l1_loss", "out = mean(abs(x - y))"};
  static Tensor call(const Call& c) { return l1_loss(c[0], c[1], {reduction_of(c)}); }
};

struct HuberLoss : LossOp {
  static constexpr OpInfo info{"huber_loss", "out = mean((x - y) ^ 2 / 2), linear beyond delta"};
  static constexpr std::array attributes{reduction, Attribute{"delta", 1, "where it turns linear"}};
  static Tensor call(const Call& c) {
    return huber_loss(c[0], c[1], {reduction_of(c), c.real("delta")});
  }
};

struct BinaryCrossEntropy : LossOp {
  static constexpr OpInfo info{"binary_cross_entropy_with_logits",
                               "out = mean(y softplus(-x) + (1 - y) softplus(x))"};
  static Tensor call(const Call& c) {
    return binary_cross_entropy_with_logits(c[0], c[1], {reduction_of(c)});
  }
};

struct Conv2d {
  static constexpr OpInfo info{"conv2d", "out = x cross-correlated with weight, plus bias",
                               inexact_types};
  static constexpr std::array inputs{
      images, Input{"weight", "(outputs, channels / groups, height, width)"}, bias};
  static constexpr std::array attributes{
      Attribute{"stride", 1, "the step between windows"}, padding, dilation,
      Attribute{"groups", 1, "sets of channels convolved apart"}};
  static Tensor call(const Call& c) {
    return conv2d(
        c[0], c[1], c[2],
        {c.integer("stride"), c.integer("padding"), c.integer("dilation"), c.integer("groups")});
  }
};

struct AvgPool2d {
  static constexpr OpInfo info{"avg_pool2d", "out = the mean of each window"};
  static constexpr std::array inputs{images};
  static constexpr std::array attributes{
      Attribute{"kernel_size", 2, "the window's side"},
      Attribute{"stride", NAN, "the step between windows; NaN for their side"}, padding,
      Attribute{"count_include_pad", 1, "0 leaves the padding out"}};
  static std::int64_t stride(const Call& c) {
    return c.integer(c.optional("stride") ? "stride" : "kernel_size");
  }
  static Tensor call(const Call& c) {
    return avg_pool2d(c[0], c.integer("kernel_size"),
                      {stride(c), c.integer("padding"), c.flag("count_include_pad")});
  }
};

struct MaxPool2d : AvgPool2d {
  static constexpr OpInfo info{"max_pool2d", "out = the greatest of each window"};
  static constexpr std::array attributes{AvgPool2d::attributes[0], AvgPool2d::attributes[1],
                                         padding, dilation};
  static Tensor call(const Call& c) {
    return max_pool2d(c[0], c.integer("kernel_size"),
                      {stride(c), c.integer("padding"), c.integer("dilation")});
  }
};

struct BatchNorm {
  static constexpr OpInfo info{"batch_norm",
                               "out = (x - mean) / sqrt(var + eps) weight + bias, per channel"};
  static constexpr std::array inputs{Input{"x", "(batch, channels, ...)"},
                                     Input{"running_mean", "(channels)"},
                                     Input{"running_var", "(channels)"}, weight, bias};
  static constexpr std::array attributes{
      Attribute{"training", 0, "1 uses the batch's statistics"},
      Attribute{"momentum", 0.1, "how far the running ones move"}, eps};
  static Tensor call(const Call& c) {
    return batch_norm(c[0], c[1], c[2], c[3], c[4],
                      {c.flag("training"), c.real("momentum"), c.real("eps")});
  }
};

struct LayerNorm {
  static constexpr OpInfo info{"layer_norm",
                               "out = (x - mean) / sqrt(var + eps) weight + bias, per row"};
  static constexpr std::array inputs{one_input[0], weight, bias};
  static constexpr std::array attributes{eps};
  static Tensor call(const Call& c) {
    return layer_norm(c[0], {c[0].size(-1)}, c[1], c[2], c.real("eps"));
  }
};

struct RmsNorm {
  static constexpr OpInfo info{"rms_norm", "out = x / sqrt(mean(x ^ 2) + eps) weight, per row"};
  static constexpr std::array inputs{one_input[0], weight};
  static constexpr std::array attributes{
      Attribute{"eps", NAN, "added under the root; NaN for the machine epsilon"}};
  static Tensor call(const Call& c) {
    return rms_norm(c[0], {c[0].size(-1)}, c[1], c.optional("eps"));
  }
};

struct Dropout {
  static constexpr OpInfo info{"dropout", "out = 0 with probability p, else x / (1 - p)",
                               inexact_types};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"p", 0.5, "the probability"}};
  static Tensor call(const Call& c) { return dropout(c[0], c.real("p")); }
};

struct Embedding {
  static constexpr OpInfo info{"embedding", "out[i] = weight[ids[i]]", dtypes::all};
  static constexpr std::array inputs{Input{"ids", "integers, from 0"},
                                     Input{"weight", "(rows, features)"}};
  static Tensor call(const Call& c) { return embedding(c[0], c[1]); }
};

struct Attend {
  static constexpr OpInfo info{"scaled_dot_product_attention",
                               "out = softmax(query transpose(key) / sqrt(features) + mask) value"};
  static constexpr std::array inputs{
      Input{"query", "(..., queries, features)"}, Input{"key", "(..., keys, features)"},
      Input{"value", "(..., keys, outputs)"}, Input{"mask", "real, boolean or undefined"}};
  static constexpr std::array attributes{Attribute{"is_causal", 0, "1 hides later keys"}};
  static Tensor call(const Call& c) {
    return scaled_dot_product_attention(c[0], c[1], c[2],
                                        {.attn_mask = c[3], .is_causal = c.flag("is_causal")});
  }
};

inline constexpr auto layer_ops =
    hana::tuple_t<CrossEntropy, MseLoss, L1Loss, HuberLoss, BinaryCrossEntropy, Conv2d, AvgPool2d,
                  MaxPool2d, BatchNorm, LayerNorm, RmsNorm, Dropout, Embedding, Attend>;

}  // namespace spool::detail::op
