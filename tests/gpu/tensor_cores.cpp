// Products, convolutions and attention on tensor cores, against the CPU's float64.
#include "backend/cuda/stream.hpp"
#include "gpu/gpu.hpp"

using namespace testing;

namespace {

struct Tf32 {
  Tf32() { set_allow_tf32(true); }
  Tf32(const Tf32&) = delete;
  Tf32& operator=(const Tf32&) = delete;
  ~Tf32() { set_allow_tf32(false); }
};

bool has_tensor_cores() { return detail::gpu::architecture_of(device) >= 80; }

std::int64_t tensor_core_instructions() {
  synchronize(device);
  return emulator_count("tensor core instructions");
}

}  // namespace

TEST_CASE("float32 keeps its digits unless TF32 is allowed, in a captured step too") {
  const double fine = 1 + 0x1p-13;
  const Tensor x = full({1, 64, 8, 8}, fine, on(float32)),
               weight = ones({64, 64, 1, 1}, on(float32));
  const auto product = capture([&](const Tensor& images) {
    return matmul(weight.flatten(1), images.reshape({64, 64}));
  });
  const auto check = [&](double factor, double tolerance) {
    for (int call = 0; call < 3; ++call)
      CHECK_CLOSE(product(x), Values(4096, 64 * factor), tolerance);
    CHECK_CLOSE(conv2d(x, weight), Values(4096, 64 * factor), tolerance);
  };
  check(fine, 1e-6);
  {
    const Tf32 allowed;
    // A real library may decline the offer.
    check(1, is_emulated() && has_tensor_cores() ? 0 : 0x1p-12);
  }
  check(fine, 1e-6);
}

TEST_CASE("attention on tensor cores matches float64, forward and backward") {
  struct Case {
    DType dtype;
    std::int64_t queries, keys, features, outputs;
    double tolerance;
  };
  const Tf32 allowed;
  for (const auto& [dtype, queries, keys, features, outputs, tolerance] :
       {Case{bfloat16, 70, 45, 24, 32, 3e-2}, Case{float16, 19, 67, 7, 9, 4e-3},
        Case{float32, 33, 33, 16, 12, 4e-3}, Case{bfloat16, 6, 20, 128, 128, 3e-2}}) {
    CAPTURE(dtype, features);
    const Tensors in{randn({1, 2, queries, features}, on(dtype)),
                     randn({1, 1, keys, features}, on(dtype)),
                     randn({1, 1, keys, outputs}, on(dtype))};
    const Tensor direction = randn({1, 2, queries, outputs}, on(dtype));
    const Tensor mask = rand({keys}, on(float32)) < 0.8;
    const auto results_on = [&](Device where, DType as) {
      Tensors leaves;
      for (const Tensor& each : in) leaves.push_back(each.to(where, as).detach().requires_grad_());
      manual_seed(3);
      const Tensor out = scaled_dot_product_attention(leaves[0], leaves[1], leaves[2],
                                                      {.attn_mask = mask.to(where),
                                                       .dropout_p = 0.2,
                                                       .enable_gqa = true,
                                                       .is_causal_from_end = true});
      Tensors all = grad({out}, leaves, {.grad_outputs = {direction.to(where, as)}});
      all.push_back(out);
      return all;
    };
    const bool counts = is_emulated() && has_tensor_cores();
    const std::int64_t before = counts ? tensor_core_instructions() : 0;
    const Tensors actual = results_on(device, dtype), again = results_on(device, dtype),
                  expected = results_on(cpu, float64);
    if (counts) CHECK(tensor_core_instructions() > before);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CHECK_CLOSE(actual[i].to(cpu, float64), expected[i], tolerance, 1);
      CHECK_SAME_BITS(again[i], actual[i]);
    }
  }
}
