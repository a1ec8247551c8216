// Each tag is a kind of machine, which meson.build has the emulator be, in a process of its own.
#include "gpu/gpu.hpp"

using namespace testing;

namespace {

std::int64_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  return static_cast<std::int64_t>(free);
}

/// Takes the GPU's memory, but for `left` bytes.
Tensors fill_memory(std::int64_t left = 0) {
  empty_cache(device);
  Tensors blocks;
  while (free_bytes() >= left + 2 * mebibyte) blocks.push_back(empty({2 * mebibyte}, on(uint8)));
  return blocks;
}

Tensor bytes_of(std::int64_t mebibytes) { return empty({mebibytes * mebibyte}, on(uint8)); }

/// Compares a convolution and its first and second derivatives with the CPU's, eager and captured.
void check_convolution() {
  const Tensor images = randn({2, 4, 7, 6}), weight = randn({6, 2, 3, 2});
  const auto derivatives = [](const Tensor& x, const Tensor& w) {
    const Tensors leaves{x.detach().requires_grad_(), w.detach().requires_grad_()};
    const Tensor y = conv2d(leaves[0], leaves[1], {}, {.stride = 2, .padding = 1, .groups = 2});
    const Tensors first = grad({(y * y).sum()}, leaves, {.create_graph = true});
    return Tensors{y, first[0], first[1], grad({first[0].sum()}, {leaves[1]})[0]};
  };
  const Tensors expected = derivatives(images, weight);
  const auto captured = capture(derivatives);
  for (int call = 0; call < 3; ++call) {
    const Tensors actual = captured(images.to(device), weight.to(device));
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-4);
  }
  const Tensor narrow = conv2d(images.to(device, bfloat16), weight.to(device, bfloat16), {},
                               {.stride = 2, .padding = 1, .groups = 2});
  CHECK(narrow.dtype() == bfloat16);
  CHECK_CLOSE(narrow, expected[0], 0.05);
}

}  // namespace

TEST_CASE("cuDNN's next algorithm runs where the best needs too much memory", "[greedy-cudnn]") {
  check_convolution();
  CHECK(emulator_count("cuBLAS calls") == 0);
}

TEST_CASE("cuBLAS convolves where cuDNN has no repeatable algorithm", "[unwilling-cudnn]") {
  check_convolution();
  CHECK(emulator_count("cuDNN calls") == 0);
}

TEST_CASE("a library that finds no memory leaks none, and the cache yields to it", "[64-mib]") {
  const Tensor x = ones({1, 1, 2, 2}, on(float32));
  {
    // There is room for cuBLAS's workspace, but not for its handle as well.
    const Tensors held = fill_memory(32 * mebibyte);
    const std::int64_t before = free_bytes();
    for (int i = 0; i < 3; ++i) CHECK_FAILS(matmul(x, x), "cuBLAS");
    CHECK(free_bytes() > before - 4096);
  }
  fill_memory();
  CHECK_CLOSE(matmul(x, x), {2, 2, 2, 2});
  fill_memory();
  CHECK_CLOSE(conv2d(x, x), Values{4});
}

TEST_CASE("the cache yields while a step is recorded", "[64-mib]") {
  const auto step =
      capture([](const Tensor& x) { return bytes_of(12).slice(0, 0, 2).copy_(x) * 2; });
  for (int i = 0; i < 4; ++i) {
    fill_memory();
    CHECK_CLOSE(step(make({i, 3}, uint8)), {2.0 * i, 6});
  }
}

TEST_CASE("a recording reuses a larger block where there is no room for another", "[64-mib]") {
  const Tensors held = fill_memory(20 * mebibyte);
  const auto step = capture([](const Tensor& x) {
    const Tensor first = bytes_of(16).slice(0, 0, 2).copy_(x + 1).clone();
    return bytes_of(12).slice(0, 0, 2).copy_(first) * 2;
  });
  for (int i = 0; i < 4; ++i) CHECK_CLOSE(step(make({i, 3}, uint8)), {2.0 * i + 2, 8});
}

TEST_CASE("running out of memory in a recording is an Error, and the step works later",
          "[64-mib]") {
  const auto step =
      capture([](const Tensor& x) { return bytes_of(12).slice(0, 0, 1).copy_(x) * 2; });
  step(make({1}, uint8));
  {
    const Tensors held = fill_memory(4 * mebibyte);
    CHECK_FAILS(step(make({1}, uint8)), "out of memory on cuda:0");
  }
  for (int i = 0; i < 3; ++i) CHECK_CLOSE(step(make({i}, uint8)), Values{2.0 * i});
}

TEST_CASE("each tensor is an allocation of its own size, which no other has had", "[exact]") {
  synchronize(device);
  const std::int64_t before = free_bytes();
  Tensor x = empty({3}, on(int16));
  CHECK(before - free_bytes() == 6);
  const void* first = std::exchange(x, {}).data_ptr();
  CHECK(free_bytes() == before);
  CHECK(empty({3}, on(int16)).data_ptr() != first);
}

TEST_CASE("a GPU that is older than the build's kernels is not chosen", "[sm75]") {
  CHECK_FALSE(cuda_available());
  CHECK(best_device() == cpu);
  CHECK_FAILS(ones({1}, {.device = cuda(0)}), "cuda:0 is sm_75", "-Dcuda-arch=75");
}

TEST_CASE("beside an old GPU, one that can run the kernels is chosen", "[sm75-and-sm90]") {
  CHECK(best_device() == cuda(1));
  CHECK_CLOSE(arange(4, {.device = best_device()}).sum(), Values{6});
  CHECK_FAILS(ones({1}, {.device = cuda(0)}), "cuda:0 is sm_75", "-Dcuda-arch=75");
}

TEST_CASE("a GPU that is newer than the toolkit runs PTX", "[sm200]") {
  CHECK_CLOSE((arange(4, on(float32)) * 2).sum(), Values{12});
}

TEST_CASE("a GPU that another process holds is named, and none stands in for it", "[occupied]") {
  CHECK_CLOSE(make(1) + 1, Values{2});
  CHECK_FAILS(ones({1}, {.device = cuda(1)}), "selecting cuda:1", "busy or unavailable");
  CHECK_CLOSE(make(1) + 1, Values{2});
}
