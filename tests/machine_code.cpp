// Machine code against the tiles, to the bit. It runs under SPOOL_JIT=always.
#include "catch.hpp"
#include "support/op_table.hpp"
#include "support/random_functions.hpp"

#include "backend/cpu/jit/jit.hpp"
#include "backend/cpu/jit/llvm.hpp"
#include "backend/cpu/loops.hpp"
#include "core/observer.hpp"
#include "hardening/program.hpp"
#include "program/kernel.hpp"
#include "tape/tensor_impl.hpp"

#include <sys/mman.h>
#include <unistd.h>

using namespace testing;
namespace jit = detail::host::jit;

namespace {

class UnderPolicy : detail::Pinned {
 public:
  explicit UnderPolicy(jit::Policy policy) : outer_(jit::policy().exchange(policy)) {}
  ~UnderPolicy() { jit::policy() = outer_; }

 private:
  jit::Policy outer_;
};

/// Keeps a copy of what each launch writes.
struct Writes final : detail::Observer {
  void wrote(const detail::View& output) override {
    const detail::Unobserved hidden;
    copies.push_back(detail::make_tensor(output).clone());
  }
  Tensors copies;
};

Tensors writes_of(jit::Policy policy, const std::function<void()>& action) {
  const UnderPolicy scope(policy);
  manual_seed(1);
  Writes writes;
  action();
  return std::move(writes.copies);
}

void check_same_bits(const std::function<void()>& action) {
  const Tensors tiles = writes_of(jit::Policy::never, action);
  Tensors compiled = writes_of(jit::Policy::always, action);
  const UnderPolicy scope(jit::Policy::never);
  REQUIRE(jit::counts().failed == 0);
  REQUIRE(compiled.size() == tiles.size());
  for (std::size_t launch = 0; launch < tiles.size(); ++launch) {
    CAPTURE(launch);
    // Leaves take their gradients in the order of their addresses.
    const auto match = std::ranges::find_if(
        compiled.begin() + launch, compiled.end(),
        [&](const Tensor& each) { return bitwise_difference(each, tiles[launch]).empty(); });
    if (match == compiled.end()) FAIL(bitwise_difference(compiled[launch], tiles[launch]));
    std::swap(*match, compiled[launch]);
  }
}

/// Inputs that the tiles make, so that no time goes into compiling for them.
template <class Make>
auto prepared(const Make& make) {
  const UnderPolicy scope(jit::Policy::never);
  return make();
}

/// Three operands that broadcast to `shape`, in any layout.
Tensors operands_for(const Shape& shape, DType dtype, std::mt19937& engine) {
  const UnderPolicy scope(jit::Policy::never);
  Tensors operands;
  for (int i = 0; i < 3; ++i) {
    Shape own = shape;
    for (std::int64_t& size : own) size = i == 0 || engine() % 3 != 0 ? size : 1;
    Tensor x = randn(own).to(dtype);
    if (engine() % 4 == 0)
      x = where(rand(own) < 0.001, std::array{inf, not_a_number}[engine() % 2], x);
    operands.push_back(
        laid_out(x, every_layout[engine() % 2 * (engine() % 4)]).detach().requires_grad_());
  }
  return operands;
}

void run_with_backward(const Tensor& result, const Tensors& operands) {
  grad({result}, operands, {.grad_outputs = {result.detach()}, .allow_unused = true});
}

/// Memory that ends at a page that faults.
class Fenced : detail::Pinned {
 public:
  Fenced() { REQUIRE(mprotect(pages_ + page_, page_, PROT_NONE) == 0); }
  ~Fenced() { munmap(pages_, 2 * page_); }

  /// Its last element is the last of that memory.
  Tensor every(std::int64_t step, std::int64_t count, DType dtype) const {
    const std::int64_t span = (count - 1) * step + 1;
    return from_blob(pages_ + page_ - span * element_size(dtype), {span}, {.dtype = dtype})
        .slice(0, 0, span, step);
  }

 private:
  std::int64_t page_ = getpagesize();
  std::byte* pages_ = static_cast<std::byte*>(
      mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

}  // namespace

TEST_CASE("every elementwise op compiles in every dtype, and keeps its bits") {
  const std::int64_t before = jit::counts().compiled;
  for (const OpRow& row : op_table()) {
    const ops::Entry& entry = *ops::find(row.name);
    for (const DType dtype : entry.dtypes) {
      CAPTURE(row.name, dtype);
      const Tensors in = prepared([&] { return samples(row, dtype, cpu); });
      check_same_bits([&] { ops::call(row.name, in); });
    }
  }
  CHECK(jit::counts().compiled - before > 500);
}

TEST_CASE("every cast keeps its bits") {
  for (const DType from : every_dtype) {
    const Tensor x = prepared([&] {
      const Tensor edges = make({0.0, -0.0, 0.5, -1.5, 255.0, 65519.0, 65520.0, 0x1p-25, 0x1.01p0,
                                 0x1p31, -0x1p31, 0x1p63, -1e30, inf, -inf, not_a_number});
      return cat({edges, exp(randn({301}, on(float64)) * 12) * sign(randn({301}, on(float64)))}, 0)
          .to(from);
    });
    for (const DType to : every_dtype) {
      CAPTURE(from, to);
      if (!is_complex(from) || is_complex(to)) check_same_bits([&] { x.to(to); });
    }
  }
}

TEST_CASE("random expressions keep their bits, forward and backward") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 engine(seed);
    const Shape shape{3, std::array{1, 4, 41}[engine() % 3],
                      std::array{3, 8, 37, 700}[engine() % 4]};
    const Tensors in = operands_for(
        shape, std::array{float32, float32, float64, bfloat16, float16}[seed % 5], engine);
    check_same_bits([&] {
      run_with_backward(fuse(RandomExpression{seed, false})(in[0], in[1], in[2]), in);
    });
  }
}

TEST_CASE("random folds keep their bits, forward and backward") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 engine(seed);
    const Shape shape{std::array{1, 3, 7}[engine() % 3], std::array{2, 5, 70}[engine() % 3],
                      std::array{2, 3, 4, 7, 16, 21, 64, 333, 2500}[engine() % 9]};
    const Tensors in = operands_for(shape, seed % 3 == 0 ? float32 : float64, engine);
    check_same_bits([&] { run_with_backward(fuse(RandomFolds{seed})(in[0], in[1], in[2]), in); });
  }
}

TEST_CASE("sums of float32 keep their order, for each length and axis") {
  // A float64 result shows every bit of the total.
  const auto totals = [](std::int64_t dim) {
    return fuse([=](Expr a, Expr b) {
      return std::array{sum((a * b).to(float64), dim), sum(a.to(float64) * b.to(float64), dim),
                        amax(a - b, dim)};
    });
  };
  for (std::int64_t length = 1; length < 3000; length += 1 + length / 70 * length) {
    CAPTURE(length);
    const Tensor a = prepared([&] {
      return exp(randn({70, length}) * 10);
    }),
                 b = prepared([&] { return randn({length}); });
    check_same_bits([&] { totals(0)(a, b), totals(1)(a, b); });
  }
}

TEST_CASE("random programs keep their bits") {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    check_same_bits([&] {
      Tally tally;
      RandomProgram(seed, tally).run();
    });
  }
}

TEST_CASE("a result that is written past the cache, or over its operand, keeps its bits") {
  const Tensor x = prepared([] { return randn({1100, 4000}); });
  const auto swap = fuse([](Expr a, Expr b) { return std::array{b * 2 + 1, a - b}; });
  const UnderPolicy tiles(jit::Policy::never);
  const Tensor expected = x * 2 + x[0];
  const UnderPolicy compiled(jit::Policy::always);
  CHECK((fuse([](Expr a, Expr b) { return a * 2 + b; })(x, x[0]) == expected).all().item<bool>());
  check_same_bits([&] {
    const Tensor a = x[0].slice(0, 0, 37).clone(),
                 b = x[1].slice(0, 0, 74).clone().slice(0, 0, 74, 2);
    swap.assign({a, b}, a, b);
  });
}

TEST_CASE("machine code touches nothing beyond an operand's last element") {
  const Fenced source, target;
  const auto twice = fuse([](Expr a) { return a + a; });
  for (const DType dtype : {int8, bfloat16, float32, int64, complex128}) {
    for (const std::int64_t step : {1, 2, 3, 4, 5}) {
      for (std::int64_t count = 1; count <= 33; ++count) {
        CAPTURE(dtype, step, count);
        const Tensor in = source.every(step, count, dtype), out = target.every(step, count, dtype);
        const Tensor numbers = prepared([&] { return arange(count).to(dtype); });
        in.copy_(numbers);
        twice.assign({out}, in);
        CHECK(prepared([&] { return (out == numbers * 2).all().item<bool>(); }));
      }
    }
  }
}

TEST_CASE("machine code reports faults, but none from lanes beyond the end") {
  const auto share = fuse([](Expr a, Expr b) { return floor_divide(a + 1, b); });
  CHECK_CLOSE(share(make({5, 7, 9}, int32), make({2, 2, 5}, int32)), {3, 4, 2});
  CHECK_FAILS(share(make({5, 7, 9}, int32), make({2, 2, 0}, int32)), "zero");
}

TEST_CASE("a kernel is compiled once it has proved hot, and only if that gains something") {
  const UnderPolicy scope(jit::Policy::when_hot);
  const auto chain = fuse([](Expr a) { return abs(abs(a - 3) * a - 2) / (a * a + 7); });
  const Tensor x = ones({4096});
  const std::int64_t before = jit::counts().compiled;
  for (int i = 0; i < 50; ++i) chain(x);
  for (int i = 0; i < 20'000; ++i) x * 3;
  CHECK(jit::counts().compiled == before);
  for (int i = 0; i < 20'000; ++i) chain(x);
  CHECK(jit::counts().compiled == before + 1);
}

TEST_CASE("every instruction set gets code that needs no library") {
  struct Programs final : detail::Observer {
    void fed(const detail::View& /*input*/, const detail::Kernel& kernel,
             std::size_t position) override {
      if (position == kernel.program.inputs[0]) seen.push_back(kernel.program);
    }
    std::vector<detail::Program> seen;
  } programs;
  const UnderPolicy scope(jit::Policy::never);
  for (const DType dtype : every_dtype) {
    const auto mixed = fuse([&](Expr a) {
      const Expr x = abs(a.to(is_complex(dtype) ? complex64 : float32)), y = x.to(float64);
      return (maximum(round(exp(x)), erf(x)) + tanh(y) * log(floor(y)) + pow(y, x)).to(dtype);
    });
    mixed(empty({3}, {dtype}).zero_());
  }
  programs.detach();
  REQUIRE(programs.seen.size() == every_dtype.size());
  for (const jit::Target* target : {&jit::avx512, &jit::avx2, &jit::neon}) {
    for (std::size_t i = 0; i < programs.seen.size(); ++i) {
      CAPTURE(target->cpu, i);
      const jit::Forms forms{jit::Form::adjacent,
                             i % 2 == 0 ? jit::Form::adjacent : jit::Form::repeated};
      CHECK_NOTHROW(jit::Executable(jit::compile_to_object(
          jit::write_tile_function(programs.seen[i], forms, *target), *target)));
    }
  }
}

TEST_CASE("what cannot be compiled or loaded is an Error, which leaves a kernel on the tiles") {
  const jit::Target& target = *detail::host::loops().machine_code;
  CHECK_FAILS(jit::compile_to_object("no IR", target), "LLVM");
  CHECK_FAILS(
      jit::compile_to_object("define i32 @f() {\n%a = add i32 %a, 1\nret i32 %a\n}", target),
      "LLVM");
  const std::string calling =
      "declare void @g()\ndefine void @f() nounwind {\ncall void @g()\nret void\n}";
  CHECK_FAILS(jit::Executable(jit::compile_to_object(calling, target)), "a function of a library");
}
