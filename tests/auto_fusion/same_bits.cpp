// Random programs leave the same transcript whether ops are put off or not.
// SPOOL_PROGRAMS=FIRST:COUNT picks other seeds.
#include "auto_fusion/setting.hpp"
#include "catch.hpp"

#include <future>
#include <random>

using namespace testing;

namespace {

/// What it does depends on the seed alone. All that it could learn goes into `transcript`.
class Script {
 public:
  explicit Script(std::uint64_t seed) : random_(seed) {
    manual_seed(seed);
    // The emulator is slow. Large shapes reach the sums that are spliced, and the threads.
    const std::vector<Shape> shapes{{5, 3, 4},   {7, 1, 9},    {2, 33, 2},   {300, 11, 3},
                                    {9, 32, 48}, {3, 70, 130}, {2, 5, 7001}, {2100, 8, 4}};
    shape_ = shapes[below(device.is_cpu() ? shapes.size() : 3)];
    dtype_ = pick<DType>({float32, float32, float32, float64, bfloat16});
    for (int i = 0; i < 4; ++i) add_leaf();
    for (int statements = 40; statements > 0; --statements) {
      try {
        one_in(16) ? std::async(std::launch::async, [&] { run_statement(); }).get()
                   : run_statement();
      } catch (const Error& error) {
        transcript.emplace_back(error.what());
      }
    }
    for (const Tensor& each : variables_) note(each);
    for (const Tensor& each : leaves_) note(each.grad());
    for (const auto& [tensor, pointer] : pointers_) note_bytes(pointer, tensor);
  }

  std::vector<std::string> transcript;

 private:
  std::int64_t below(std::size_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  bool one_in(std::size_t times) { return below(times) == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  std::int64_t dim_of(const Tensor& x) { return below(std::max<std::int64_t>(x.dim(), 1)); }

  Tensor any() { return one_in(2) ? variables_.back() : pick(variables_); }
  /// One that goes with x more often than not.
  Tensor partner(const Tensor& x) {
    Tensor other = any();
    for (int tries = 0; tries < 6 && !detail::broadcasts_to(other.shape(), x.shape()); ++tries)
      other = pick(variables_);
    return other;
  }
  void keep(const Tensor& x) {
    if (x.numel() > 300'000) return;
    if (variables_.size() > 5) variables_.erase(variables_.begin() + below(variables_.size()));
    variables_.push_back(x);
  }

  void note(const Tensor& x) {
    if (!x.defined()) return transcript.emplace_back("undefined"), void();
    std::uint64_t hash = 0;
    for (const Complex value : x.to_vector<Complex>()) {
      for (const double part : {value.real(), value.imag()})
        hash = detail::mix(hash, std::isnan(part) ? 1 : std::bit_cast<std::uint64_t>(part));
    }
    transcript.push_back(text(x.dtype(), x.shape(), x.strides(), x.requires_grad(), ' ', hash));
  }
  void note_bytes(void* pointer, const Tensor& x) {
    note(from_blob(pointer, x.shape(), {.dtype = x.dtype()}));
  }

  void add_leaf() {
    Shape shape = shape_;
    for (std::int64_t& size : shape) size = one_in(4) ? 1 : size;
    const Tensor leaf = randn(one_in(6) ? Shape() : shape, on(dtype_, !one_in(3)));
    leaves_.push_back(leaf);
    keep(leaf);
  }

  Tensor view_of(const Tensor& x) {
    const std::int64_t dim = dim_of(x), other = dim_of(x);
    switch (below(7)) {
      case 0: return x.slice(dim, 1);
      case 1: return x.slice(dim, 0, -1).slice(other, 0, INT64_MAX, 1 + below(2));
      case 2: return x.transpose(dim, other);
      case 3: return x.select(dim, 0).unsqueeze(dim);
      case 4: return pick(x.chunk(2, dim));
      case 5: return x.expand(shape_);
      default: return x.reshape({-1});
    }
  }

  Tensor expression(Tensor x, int depth) {
    if (depth == 0) return x;
    const Tensor y = partner(x);
    const double number = 0.25 * static_cast<double>(1 + below(8));
    x = expression(std::move(x), depth - 1);
    const std::int64_t dim = dim_of(x);
    switch (below(22)) {
      case 0: return tanh(std::move(x));
      case 1: return x.sigmoid();
      case 2: return std::move(x) * number;
      case 3: return number - std::move(x);
      case 4: return std::move(x) / (abs(y) + number);
      case 5: return where(x > y, x, y * number);
      case 6: return clamp(std::move(x), -number, y);
      case 7: return x.to(pick<DType>({float16, float64, bfloat16, int32})).to(x.dtype());
      case 8: return x - x.mean(dim, true);
      case 9: return x * x.sum(dim, true);
      case 10: return x + x.amax(dim, true) + x.sum();
      case 11: return softmax(x, dim);
      case 12: return x.slice(dim, 1) - x.slice(dim, 0, -1);
      case 13: return pad(x.slice(-1, 1, -1) * number, {1, 1});
      case 14: return cat({x.slice(dim, 1) + 1, x.slice(dim, 0, 1) * 2}, dim);
      case 15: return real(x.to(complex64) * Complex(number, 1) * y);
      case 16: return dropout(x, 0.25) + sin(flip(x, dim));
      case 17: return (x.mean(0, true) - x.mean(-1, true)) * y;
      case 18: return fuse([](Expr a, Expr b) { return a * b + b; })(x, y);
      case 19: return std::move(x) + y;
      default: return std::move(x) * y;
    }
  }

  void write() {
    const Tensor whole = one_in(2) ? any() * 1 : any();
    const Tensor target = one_in(2) ? view_of(whole) : whole;
    const Tensor source = one_in(4) ? view_of(whole) : partner(target);
    std::optional<NoGrad> guard;
    if (one_in(2)) guard.emplace();
    switch (below(4)) {
      case 0: target.fill_(below(3)); break;
      case 1: target.copy_(source); break;
      case 2: target.mul_(source); break;
      default: target.add_(source * 0.5);
    }
    keep(whole);
  }

  void differentiate() {
    const Tensor loss = (one_in(2) ? expression(any(), 3) : any()).square().mean();
    if (one_in(3)) return keep(grad({loss}, {pick(leaves_)}, {.create_graph = true})[0]);
    loss.backward({.retain_graph = one_in(2)});
  }

  void add_hook() {
    any().register_hook([this, reads = one_in(2), throws = one_in(8)](const Tensor& gradient) {
      if (reads) note(gradient);
      if (throws) throw Error("a hook threw");
      return gradient * 0.5;
    });
  }

  void take_pointer() {
    const Tensor x = (any().detach() + 1).contiguous();
    if (device.is_cpu()) note_bytes(pointers_.emplace_back(x, x.data_ptr()).second, x);
    keep(x);
  }

  void run_statement() {
    switch (below(24)) {
      case 0: return add_leaf();
      case 1:
      case 2: return keep(view_of(any()));
      case 3:
      case 4:
      case 5: return write();
      case 6:
      case 7:
      case 8: return differentiate();
      case 9: return add_hook();
      case 10: return one_in(2) ? take_pointer() : note(any());
      case 11: {
        const Tensor x = any().detach();
        return note(floor_divide(x.to(int32), (x * 9).to(int32) | below(2)));
      }
      case 12: return keep(checkpoint([](const Tensor& x) { return tanh(x * x + 1) * x; }, any()));
      case 13: return keep(one_in(2) ? any().cumsum(0) : any().detach());
      default: return keep(expression(any(), 1 + static_cast<int>(below(6))));
    }
  }

  std::mt19937_64 random_;
  Shape shape_;
  DType dtype_;
  Tensors variables_;
  Tensors leaves_;
  std::vector<std::pair<Tensor, void*>> pointers_;
};

std::vector<std::string> transcript_of(std::uint64_t seed, std::int64_t threshold) {
  const FusionSetting setting(threshold);
  return Script(seed).transcript;
}

}  // namespace

TEST_CASE("random programs give the same bits and errors with auto-fusion on and off") {
  std::uint64_t first = 0, count = device.is_cpu() ? 100 : 2;
  if (const char* setting = std::getenv("SPOOL_PROGRAMS")) {
    std::istringstream fields(setting);
    REQUIRE(((fields >> first).ignore() >> count));
  }
  const int threads = get_num_threads();
  const std::int64_t before = memory_stats(device).live_bytes;
  const FusionLog log;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    set_num_threads(1 + static_cast<int>(seed % 3));
    const std::vector<std::string> expected = transcript_of(seed, FusionSetting::off);
    CHECK(transcript_of(seed, FusionSetting::always) == expected);
    if (device.is_cpu()) CHECK(transcript_of(seed, FusionSetting::usual) == expected);
    REQUIRE(memory_stats(device).live_bytes == before);
  }
  set_num_threads(threads);

  std::uint64_t spliced = 0;
  for (const FusedWindow& window : log.windows()) {
    for (const FusedKernel& kernel : window.kernels) spliced += kernel.ops.size() > 1 ? 1 : 0;
  }
  CHECK(spliced >= 3 * count);
}

TEST_CASE("a sum has the same bits whatever makes its terms") {
  if (!device.is_cpu()) return;  // A GPU splices no sums.
  const int threads = get_num_threads();
  for (const Shape& shape : std::vector<Shape>{
           {70, 130, 3}, {41, 20, 16}, {3, 5, 2500}, {600, 7, 10}, {2, 700, 64}, {1, 1, 70'001}}) {
    for (const DType dtype : {float32, float64}) {
      set_num_threads(dtype == float32 ? 3 : 2);
      // Sizes far apart make every change of order show.
      const auto wild = [&](const Shape& sizes) {
        return randn(sizes, on(dtype)) * exp(8 * randn(sizes, on(dtype)));
      };
      const Tensor part = wild({shape[0], shape[1] + 1, shape[2] + 2}).slice(1, 1).slice(2, 1, -1);
      const Tensor row = wild({shape[2]}).requires_grad_();
      const Tensor column = wild({shape[0], shape[1], 1}).requires_grad_();
      const Tensor plane = wild({shape[0], 1, shape[2]}).requires_grad_();
      for (const Dims& dims : std::vector<Dims>{{}, {0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}}) {
        CAPTURE(shape, dtype, dims);
        const auto results = [&](std::int64_t threshold) {
          const FusionSetting setting(threshold);
          const Tensor total = (part * row * column * plane).sum(dims);
          Tensors all = grad({total.square().sum()}, {row, column, plane});
          all.push_back(total);
          synchronize(device);
          return all;
        };
        const Tensors expected = results(FusionSetting::off),
                      actual = results(FusionSetting::always);
        for (std::size_t i = 0; i < actual.size(); ++i) CHECK_SAME_BITS(actual[i], expected[i]);
      }
    }
  }
  set_num_threads(threads);
}
