// Making, viewing, reading and printing tensors.
#include "catch.hpp"
#include "support/setup.hpp"
#include "support/testing.hpp"

#include <numeric>
#include <random>
#include <sstream>

using namespace testing;

namespace {

std::string printed(const Tensor& x) {
  std::ostringstream out;
  out << x;
  return out.str();
}

}  // namespace

TEST_CASE("literals set the shape and dtype") {
  CHECK(tensor({{1, 2}, {3, 4}}).dtype() == int64);
  CHECK(tensor({1, 2.5}).dtype() == float32);
  CHECK(tensor({true, false}).dtype() == boolean);
  CHECK(tensor({Complex(1, 2)}).dtype() == complex64);
  CHECK(tensor(3.0).shape() == Shape{});
  CHECK(tensor({3.0}).shape() == Shape{1});
  CHECK(tensor({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(tensor({}).shape() == Shape{0});
  CHECK(tensor({0.1}, on(float64)).item<double>() == 0.1);
  CHECK_FAILS(tensor({{1, 2}, {3}}), "(2)", "(1)");
}

TEST_CASE("factories fill as asked") {
  CHECK_SAME_BITS(full({2}, 7, {.device = device}), make({7, 7}, int64));
  CHECK_SAME_BITS(zeros({2}, {.device = device}), make({0, 0}, float32));
  CHECK_SAME_BITS(ones_like(make({5}, int8)), make({1}, int8));
  CHECK_SAME_BITS(arange(5, -1, -2, {.device = device}), make({5, 3, 1}, int64));
  CHECK_SAME_BITS(arange(0, 1, 0.25, {.device = device}), make({0, 0.25, 0.5, 0.75}, float32));
  CHECK(arange(0, 1, 0.1).numel() == 10);
  CHECK(arange(INT64_MAX - 2, INT64_MAX, on(int64))[1].item<std::int64_t>() == INT64_MAX - 1);
  CHECK(arange(3, 3).numel() == 0);
  CHECK_CLOSE(linspace(0.1, 0.7, 4, on(float64)), {0.1, 0.3, 0.5, 0.7}, 1e-15);
  CHECK(linspace(0.1, 0.7, 7, on(float64))[-1].item<double>() == 0.7);
  CHECK_CLOSE(linspace(3, 9, 1, on(float64)), Values{3});
  CHECK_CLOSE(eye(2, 3, on(int32)), {1, 0, 0, 0, 1, 0});
  CHECK_FAILS(arange(0, 1, 0), "arange");
  CHECK_FAILS(arange(0, 5, -1), "arange");
  CHECK_FAILS(arange(300, on(uint8)), "uint8");
}

TEST_CASE("sizes are checked") {
  CHECK_FAILS(zeros({2, -1}), "negative");
  CHECK_FAILS(zeros({1L << 40, 1L << 40}), "overflows");
  CHECK_FAILS(ones({1}).expand({1L << 40, 1L << 40}), "overflows");
  CHECK_FAILS(empty({1L << 56}, on(uint8)), "out of memory");
  const Tensor deepest = ones(std::vector<int>(16, 2), on(float32));
  CHECK((deepest + deepest.transpose(0, 15)).sum().item<int>() == 1 << 17);
  CHECK_FAILS(deepest.unsqueeze(0), "16");
  CHECK_FAILS(from_vector(std::vector<float>(5), {2, 3}), "5", "(2, 3)");
}

TEST_CASE("from_vector copies and from_blob does not") {
  std::vector<float> memory{1, 2, 3, 4, 5, 6};
  const Tensor copy = from_vector(memory, {2, 3}, {.device = device});
  const Tensor view = from_blob(memory.data(), {2, 3});
  memory[0] = 9;
  CHECK(copy[0][0].item<int>() == 1);
  CHECK(view[0][0].item<int>() == 9);
  CHECK_CLOSE(from_blob(memory.data(), {6}) * 2, {18, 4, 6, 8, 10, 12});
  CHECK(memory[1] == 2);
  CHECK(from_vector(std::vector<bool>{true, false}).to_vector<bool>() ==
        std::vector<bool>{true, false});
  CHECK(make({0.5, 0.0}).to_vector<bool>() == std::vector<bool>{true, false});
  CHECK(make({3}).to_vector<std::size_t>() == std::vector<std::size_t>{3});
  CHECK_FAILS(from_blob(memory.data(), {6}, {.dtype = float64}), "float32", "float64");
  CHECK_FAILS(from_blob(memory.data(), {6}, {.dtype = int32}), "float32", "int32");
  CHECK_FAILS(copy.item<float>(), "(2, 3)");
}

TEST_CASE("views share memory") {
  const Tensor x = arange(24, on(int32)).reshape({2, 3, -1});
  CHECK(x.shape() == Shape{2, 3, 4});
  CHECK_CLOSE(x.permute({2, 0, 1})[1], {1, 5, 9, 13, 17, 21});
  CHECK_CLOSE(x[-1].slice(1, -3, 100, 2), {13, 15, 17, 19, 21, 23});
  CHECK(x.slice(1, 2, 1).shape() == Shape{2, 0, 4});
  CHECK(x.flatten(1).shape() == Shape{2, 12});
  CHECK(x.unsqueeze(-1).unsqueeze(0).squeeze().shape() == x.shape());
  CHECK(x.unsqueeze(0).expand({5, -1, -1, -1}).strides()[0] == 0);
  x.transpose(0, 2)[3][2][1] = -1;
  x[0][0] = make({9}, int64);
  CHECK_CLOSE(x.flatten().index_select(0, make({0, 3, 4, 23}, int64)), {9, 9, 4, -1});
  Tensor other = x;
  other = x + 1;
  CHECK(x[0][0][0].item<int>() == 9);

  CHECK_FAILS(x.reshape({5, -1}), "(2, 3, 4)", "(5, -1)");
  CHECK_FAILS(x.reshape({-1, -1}), "-1");
  CHECK_FAILS(x[2], "index 2", "(2, 3, 4)");
  CHECK_FAILS(x.transpose(0, 3), "dimension 3");
  CHECK_FAILS(x.permute({0, 1, 1}), "repeats");
  CHECK_FAILS(x.expand({2, 6, 4}), "(2, 6, 4)");
  CHECK_FAILS(x.slice(0, 0, 2, 0), "step");
}

TEST_CASE("reshape of any view keeps the order of its elements") {
  std::mt19937 engine(3);
  const std::vector<Shape> shapes{{48},      {2, 24},      {4, 12},         {6, 8},
                                  {2, 3, 8}, {4, 1, 6, 2}, {2, 2, 2, 2, 3}, {3, 4, 4}};
  int views = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Shape& shape = shapes[engine() % shapes.size()];
    Tensor x = laid_out(arange(48, on(int16)).reshape(shape), every_layout[engine() % 4]);
    x = x.transpose(static_cast<int>(engine() % shape.size()),
                    static_cast<int>(engine() % shape.size()));
    if (trial % 3 == 0) x = x.slice(0, 0, 1).expand(x.shape());
    const Tensor reshaped = x.reshape(shapes[engine() % shapes.size()]);
    REQUIRE(values(reshaped) == values(x));
    views += !x.is_contiguous() && reshaped.data_ptr() == x.data_ptr() ? 1 : 0;
  }
  CHECK(views > 30);
}

TEST_CASE("large strided operands are walked in the right order") {
  for (const Shape& shape :
       {Shape{131, 67}, Shape{64, 128}, Shape{5, 33, 70}, Shape{3000, 3}, Shape{2, 5000}}) {
    for (const DType dtype : {uint8, int16, float32, float64, complex128}) {
      const Tensor a = randint(0, 100, shape, on(dtype));
      const Tensor b = randint(0, 100, shape, on(dtype));
      Values sum = values(a);
      std::transform(sum.begin(), sum.end(), values(b).begin(), sum.begin(), std::plus());
      for (const Layout left : every_layout) {
        for (const Layout right : every_layout) {
          CHECK(values(laid_out(a, left) + laid_out(b, right)) == sum);
          CHECK(values(laid_out(a, left).add_(laid_out(b, right))) == sum);
        }
      }
    }
  }
}

TEST_CASE("results too large for the cache are right, aligned or not") {
  const std::int64_t rows = is_emulated() ? 1501 : 15001;  // The cache is the CPU's.
  const std::int64_t size = (rows - 1) * 300 + 3;
  const Tensor x = arange(size, on(float32));
  const Tensor room = zeros({size + 2}, on(float32));
  room.slice(0, 1, -1).copy_(x);
  const auto long_body =
      fuse([](auto v) { return where(v > 7, maximum(v, 0) * 4 - v, v * 3) / 3; });
  for (const Tensor& result : {(x + x) / 2, room.slice(0, 1, -1), long_body(x)})
    CHECK((result == x).all().item<bool>());
  CHECK_CLOSE(room[0] + room[-1], Values{0});
  CHECK(x.to(int64).sum().item<std::int64_t>() == size * (size - 1) / 2);
  CHECK(x.amax().item<std::int64_t>() == size - 1);
  const Tensor grid = x.slice(0, 0, rows * 299).reshape({-1, 299}).to(float64);
  CHECK_CLOSE(grid.sum(0), grid.t().clone().sum(1));
}

TEST_CASE("in-place ops keep the target's shape and dtype") {
  const Tensor x = make({1, 2}, float32);
  x += make({0.5, 0.5});
  x.mul_(2).neg_().abs_().pow_(2);
  CHECK_SAME_BITS(x, make({9, 25}, float32));
  CHECK_FAILS(x += ones({3, 2}, on(float32)), "(3, 2)", "(2)");
  CHECK_FAILS(make({1}, int32) /= 2, "float32", "int32");
  CHECK_SAME_BITS(x, make({9, 25}, float32));
}

TEST_CASE("a temporary gives up its buffer only if nothing else can see it") {
  const Tensor x = ones({1000}, on(float32));
  Tensor temporary = x * 2;
  const void* buffer = temporary.data_ptr();
  Tensor reused = std::move(temporary) + 1;
  CHECK(reused.data_ptr() == buffer);

  const Tensor view = reused.slice(0, 0, 2);
  const Tensor fresh = std::move(reused) + 1;
  CHECK(fresh.data_ptr() != buffer);
  CHECK_CLOSE(view, {3, 3});
  CHECK_CLOSE(x.detach() * 5, full_like(x, 5));
  CHECK_CLOSE(x, ones_like(x));

  const Tensor w = ones({1000}, on(float32, true));
  (exp(w * 0) * (w * 3) + 1).sum().backward();
  CHECK_CLOSE(w.grad(), full_like(w, 3));
}

TEST_CASE("random numbers follow the seed, on every device and thread count") {
  const auto draw = [](Device where, int threads) {
    const int previous = get_num_threads();
    set_num_threads(threads);
    manual_seed(7);
    const Tensors drawn{rand({50'001}, {.device = where}), randint(-3, 9, {999}, {.device = where}),
                        randperm(100, {.device = where})};
    set_num_threads(previous);
    return drawn;
  };
  const Tensors first = draw(cpu, 1);
  const Tensors second = draw(device, 3);
  for (std::size_t i = 0; i < first.size(); ++i) CHECK_SAME_BITS(first[i], second[i]);
  CHECK(values(rand({4})) != values(rand({4})));
  CHECK(first[1].amin().item<int>() == -3);
  CHECK(first[1].amax().item<int>() == 8);
  Values sorted = values(first[2]);
  std::sort(sorted.begin(), sorted.end());
  CHECK(sorted == values(arange(100)));
  CHECK(sorted != values(first[2]));
  CHECK_FAILS(randint(3, 3, {1}), "empty");
  CHECK_FAILS(rand({1}, on(int32)), "int32");
}

TEST_CASE("random numbers have the right distributions") {
  manual_seed(0);
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const Tensor uniform = rand({100'000}, on(dtype)).to(float64);
    const Tensor normal = randn({100'000}, on(dtype)).to(float64);
    CHECK((uniform >= 0 && uniform < 1).all().item<bool>());
    CHECK_CLOSE(uniform.mean(), {0.5}, 0.01);
    CHECK_CLOSE(normal.mean(), Values{0}, 0.02);
    CHECK_CLOSE(normal.pow(2).mean(), {1.0}, 0.02);
    CHECK_CLOSE(normal.pow(4).mean(), {3.0}, 0.05);
  }
  CHECK_CLOSE(abs(randn({100'000}, on(complex64))).pow(2).mean(), {1.0}, 0.02);
  CHECK((randint(-(1L << 62) - 5, 1L << 62, {1000}, on(int64)) < 1L << 62).all().item<bool>());
}

TEST_CASE("printing shows values, shape, dtype and device") {
  CHECK(printed(tensor({{1.5, -2.0}, {not_a_number, 40.0}})) ==
        "tensor([[1.5,  -2],\n        [nan,  40]], shape=(2, 2), dtype=float32, device=cpu)");
  CHECK(printed(arange(2000)) ==
        "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000), dtype=int64, device=cpu)");
  CHECK(printed(tensor(Complex(1, -2), {.requires_grad = true})) ==
        "tensor(1-2i, shape=(), dtype=complex64, device=cpu, requires_grad)");
  CHECK(printed(zeros({0, 3}, {.dtype = boolean})) ==
        "tensor([], shape=(0, 3), dtype=boolean, device=cpu)");
  CHECK(printed(Tensor()) == "tensor(undefined)");
}

TEST_CASE("devices are named, and never mixed") {
  CHECK(Device::parse("cuda:1") == cuda(1));
  CHECK(to_string(Device::parse("cuda")) == "cuda:0");
  for (const char* text : {"gpu", "cuda:", "cuda:1x", ""})
    CHECK_FAILS(Device::parse(text), "not a device");
  CHECK_FAILS(ones({1}, {.device = cuda(200)}), "cuda:200",
              cuda_available() ? "no such GPU" : "not available");

  if (!cuda_available()) return;
  const Device gpu = best_device();
  const Tensor here = ones({2, 2}, {.requires_grad = true});
  const Tensor there = here.to(gpu);
  CHECK_FAILS(here + there, "add", "cpu", to_string(gpu));
  CHECK_FAILS(matmul(here, there), "matmul", "cpu", to_string(gpu));
  CHECK_FAILS(there.index_select(0, tensor({0})), "cpu", to_string(gpu));
  (there * 3).sum().backward();
  CHECK(here.grad().device() == cpu);
  CHECK_CLOSE(here.grad(), {3, 3, 3, 3});
}

TEST_CASE("memory is counted, cached and given back", "[caches]") {
  empty_cache(device);
  reset_peak_memory_stats(device);
  const MemoryStats before = memory_stats(device);
  const void* first = empty({1 << 20}, on(float32)).data_ptr();
  CHECK(memory_stats(device).live_bytes == before.live_bytes);
  CHECK(memory_stats(device).peak_bytes == before.live_bytes + (4 << 20));
  CHECK(memory_stats(device).cached_bytes == 4 << 20);
  CHECK(empty({1 << 20}, on(int32)).data_ptr() == first);

  for (std::int64_t size = 1; size <= 64; ++size) empty({size << 20}, on(uint8));
  CHECK(memory_stats(device).cached_bytes < 200 << 20);
  empty_cache(device);
  CHECK(memory_stats(device).cached_bytes == 0);
}
