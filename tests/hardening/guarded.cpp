#include "hardening/guarded.hpp"

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/product.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <sstream>

namespace testing {
namespace {

using namespace spool;
using namespace spool::detail;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::int64_t from(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(std::int64_t count) { return from(1, count) == 1; }
  std::int64_t among(std::initializer_list<std::int64_t> choices) {
    return choices.begin()[from(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

class GuardedAllocator final : public Allocator {
 public:
  explicit GuardedAllocator(bool flush_with_end)
      : Allocator(cpu), flush_with_end_(flush_with_end) {}
  GuardedAllocator(const GuardedAllocator&) = delete;
  GuardedAllocator& operator=(const GuardedAllocator&) = delete;
  ~GuardedAllocator() override {
    for (const Block& block : blocks_) munmap(block.pages - moat, block.span + 2 * moat);
  }

  void* allocate(std::size_t bytes) override { return place(bytes, 64); }
  void release(void* /*block*/, std::size_t /*bytes*/) noexcept override {}
  bool has_cached(std::size_t /*bytes*/) override { return false; }
  bool share_blocks(std::size_t a, std::size_t b) const override { return a == b; }

  /// Strides may leave gaps, which then hold NaN or, if it is `filled`, numbers.
  View view(const Shape& shape, DType dtype, Dice* filled, const Shape& strides = {}) {
    View result;
    result.dtype = dtype;
    result.set_packed(shape);
    if (!strides.empty()) result = result.restrided(shape, strides);
    const std::size_t bytes = result.extent() * element_size(dtype);
    result.data = place(bytes, element_size(dtype));
    if (filled == nullptr) return result;
    auto state = static_cast<std::uint32_t>(filled->from(0, 1 << 30));
    const bool is_wide = dtype == float64 || dtype == complex128;
    for (std::size_t i = 0; i < bytes / (is_wide ? 8 : 4); ++i) {
      const int value = static_cast<int>((state = state * 1664525 + 1013904223) >> 30) - 1;
      is_wide ? result.as<double>()[i] = value : result.as<float>()[i] = value;
    }
    return result;
  }

  bool guards_are_intact() const {
    const auto intact = [](const std::byte* from, const std::byte* to) {
      return std::all_of(from, to, [](std::byte value) { return value == guard; });
    };
    return std::ranges::all_of(blocks_, [&](const Block& block) {
      return intact(block.pages, block.data) &&
             intact(block.data + block.bytes, block.pages + block.span);
    });
  }

 private:
  static constexpr std::size_t moat = std::size_t{16} << 20;
  static constexpr std::byte guard{0xFF};

  struct Block {
    std::byte* pages;
    std::size_t span;
    std::byte* data;
    std::size_t bytes;
  };

  std::int64_t cached_bytes() override { return 0; }
  void release_cache() override {}

  std::byte* place(std::size_t bytes, std::size_t alignment) {
    const std::size_t span = ceil_div(bytes, getpagesize()) * getpagesize();
    std::byte* pages = moat + static_cast<std::byte*>(mmap(nullptr, span + 2 * moat, PROT_NONE,
                                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages, span, PROT_READ | PROT_WRITE);
    std::memset(pages, static_cast<int>(guard), span);
    std::byte* data = pages + (flush_with_end_ ? (span - bytes) / alignment * alignment : 0);
    return blocks_.emplace_back(Block{pages, span, data, bytes}).data;
  }

  bool flush_with_end_;
  std::vector<Block> blocks_;
};

class Threads {
 public:
  explicit Threads(int count) { set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { set_num_threads(previous_); }

 private:
  int previous_ = get_num_threads();
};

std::string verdict(const GuardedAllocator& memory, const View& actual, const View& expected) {
  if (!memory.guards_are_intact()) return "a guard was overwritten";
  const View got = as_real(actual), wanted = as_real(expected);
  const auto same = [&]<class T>(const T* first) {
    return std::equal(first, first + got.numel, wanted.as<T>());
  };
  const bool is_right = got.dtype == float32 ? same(got.as<float>()) : same(got.as<double>());
  return is_right ? "" : "the result is wrong";
}

Shape output_shape(const Geometry& g) {
  Shape shape = g.convolution.window.result_for(g.images);
  shape[shape.size() - 1] = g.outputs;
  return shape;
}

Shape weight_shape(const Geometry& g) {
  Shape shape{g.outputs};
  for (const Window::Axis& axis : g.convolution.window) shape.push_back(axis.size);
  shape.push_back(g.images[g.images.size() - 1] / g.convolution.groups);
  return shape;
}

}  // namespace

Geometry Geometry::of_seed(std::uint64_t seed) {
  Dice dice(seed);
  const std::int64_t budget = dice.one_in(8) ? 20'000'000 : 1'000'000;
  // Around the widths of vectors, where the libraries change kernels.
  const auto channels = [&] {
    if (dice.one_in(6)) return dice.from(150, 1100);
    return dice.one_in(4) ? dice.from(1, 150)
                          : dice.among({1, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 32, 48, 64});
  };
  const auto axis = [&] {
    Window::Axis along{dice.among({1, 1, 1, 2, 3, 3, 3, 4, 5, 7, dice.from(1, 24)}),
                       dice.among({1, 1, 1, 2, 2, 3, 4, dice.from(1, 90)}), 0,
                       dice.among({1, 1, 1, 1, 2, 3, dice.from(1, 24)})};
    along.padding = dice.among({0, 0, along.reach() / 2, along.reach() / 2,
                                dice.from(0, along.reach()), dice.from(0, 90)});
    return along;
  };
  const auto length = [&] { return dice.from(1, dice.among({3, 8, 20, 20, 40, 150})); };
  Window window;
  window.rank = dice.among({1, 2, 2, 2, 3});
  for (std::size_t d = 0; d < window.rank; ++d) {
    window.axes[d] = d == 0 || dice.one_in(3) ? axis() : window.axes[0];
    // The smallest images that fit a large window of three axes would be too much work.
    while (window.rank == 3 && std::max(window.axes[d].reach(), window.axes[d].padding) > 12)
      window.axes[d] = axis();
  }
  for (std::int64_t attempt = 0;; ++attempt) {
    const bool depthwise = dice.one_in(6);
    const std::int64_t groups = depthwise ? channels() : dice.among({1, 1, 1, 1, 2, 3, 4});
    const std::int64_t inputs = depthwise ? 1 : channels();
    const std::int64_t outputs = depthwise ? dice.among({1, 1, 1, 2}) : channels();
    Shape images{dice.among({1, 2, 3, dice.from(1, 20)})};
    for (const Window::Axis& along : window)
      images.push_back(std::max<std::int64_t>(along.reach() - 2 * along.padding - 1, 0) + length());
    images.push_back(groups * inputs);
    const Geometry g{images,
                     groups * outputs,
                     {window, groups},
                     static_cast<int>(dice.among({1, 1, 2, 2, 3, 4, 7})),
                     !dice.one_in(3)};
    const std::int64_t work =
        count_elements(output_shape(g)) / g.outputs * count_elements(weight_shape(g)) +
        8 * count_elements(images);
    if (work <= budget + attempt * budget / 50) return g;
  }
}

std::ostream& operator<<(std::ostream& out, const Geometry& g) {
  out << g.images << " to " << g.outputs << " in " << g.convolution.groups << " groups";
  for (const Window::Axis& axis : g.convolution.window)
    out << ", size " << axis.size << " stride " << axis.stride << " padding " << axis.padding
        << " dilation " << axis.dilation;
  return out << ", " << g.threads << " threads";
}

std::string convolution_problem(const Geometry& g, Convolution::Part part) {
  const Threads threads(g.threads);
  const std::array shapes{g.images, weight_shape(g), output_shape(g)};
  Dice dice(part);
  GuardedAllocator memory(g.flush_with_end);
  std::array<View, 3> actual;
  for (std::size_t i = 0; i < 3; ++i)
    actual[i] = memory.view(shapes[i], float32, i == part ? nullptr : &dice);
  std::array<View, 3> expected = actual;
  expected[part] = memory.view(shapes[part], float32, nullptr);
  bool declined = false;
  const auto task_on = [&](const std::array<View, 3>& parts) {
    return task::Convolve{g.convolution, part, {parts.data(), &parts[1], &parts[2]}, declined};
  };
  host::convolve_plainly(task_on(expected));
  host::run(task_on(actual), memory);
  return verdict(memory, actual[part], expected[part]);
}

std::string product_problem(std::uint64_t seed) {
  Dice dice(seed);
  const Threads threads(static_cast<int>(dice.among({1, 2, 3, 4, 7})));
  const std::array dtypes{float32, float32, float32, float32, float64, complex64, complex128};
  const DType dtype = dtypes[dice.from(0, 6)];
  const std::int64_t batch = dice.among({1, 1, 1, 2, 3, 8});
  const auto size = [&] { return dice.from(1, dice.among({1, 4, 20, 70, 70, 300, 5000})); };
  std::int64_t m = 0, n = 0, k = 0;
  do {
    m = size(), n = size(), k = size();
  } while (batch * (m * n * k + 8 * (m * k + k * n + m * n)) > 8'000'000);
  GuardedAllocator memory(!dice.one_in(3));
  const auto operand = [&](std::int64_t rows, std::int64_t columns) {
    const bool transposed = dice.one_in(2);
    const std::int64_t leading = (transposed ? rows : columns) + dice.among({0, 0, 1, 13});
    const std::int64_t step = dice.one_in(4) ? 0 : leading * (transposed ? columns : rows);
    return memory.view({batch, rows, columns}, dtype, &dice,
                       transposed ? Shape{step, 1, leading} : Shape{step, leading, 1});
  };
  const View a = operand(m, k), b = operand(k, n);
  const bool accumulate = dice.one_in(2);
  const View actual = memory.view({batch, m, n}, dtype, accumulate ? &dice : nullptr);
  const View expected = memory.view({batch, m, n}, dtype, nullptr);
  std::memcpy(expected.data, actual.data, actual.bytes());
  host::multiply_plainly({a, b, expected, accumulate});
  host::run(task::Matmul{a, b, actual, accumulate});
  const std::string problem = verdict(memory, actual, expected);
  std::ostringstream out;
  out << problem << " for " << dtype << ' ' << a.shape << " by " << b.shape << " with strides "
      << a.strides << " and " << b.strides;
  return problem.empty() ? problem : out.str();
}

}  // namespace testing
