#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/philox.hpp"
#include "core/dtype.hpp"
#include "core/fork.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <numeric>

namespace spool::detail {
namespace {

class HostAllocator final : public Allocator {
 public:
  HostAllocator()
      : Allocator(cpu,
                  static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4)) {
    lock_across_forks(cache_mutex());
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;
  static constexpr std::size_t mapped_from = std::size_t{256} << 10;
  static constexpr std::size_t colours = 16;
  static constexpr std::size_t colour_step = 4096;

  /// Room to align to a huge page and shift by a colour, and to note the mapping before the block.
  static std::size_t mapping_size(std::size_t size) {
    return size + (size >= huge_page ? huge_page : 0) + (colours + 1) * colour_step;
  }

  void* system_allocate(std::size_t size) override {
    if (size < mapped_from) return std::aligned_alloc(64, size);
    void* mapping = mmap(nullptr, mapping_size(size), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr): the macro's
    auto* block = static_cast<std::byte*>(mapping);
    if (size >= huge_page) {
      block += -reinterpret_cast<std::uintptr_t>(block) % huge_page;
      madvise(block, size, MADV_HUGEPAGE);
    }
    // Operands that all started on a huge page would compete for the same cache sets. The shift is
    // whole pages, or loads would seem to depend on stores that share their low address bits.
    block += (1 + next_colour_++ * 7 % colours) * colour_step;
    std::memcpy(block - sizeof mapping, &mapping, sizeof mapping);
    return block;
  }

  void system_release(void* block, std::size_t size) noexcept override {
    if (size < mapped_from) return std::free(block);
    munmap(static_cast<void**>(block)[-1], mapping_size(size));
  }

  std::size_t next_colour_ = 0;
};

template <class Kernel, class... Arguments>
void run(Kernel kernel, Arguments&&... arguments) {
  const host::QuietFloats quiet;
  kernel(std::forward<Arguments>(arguments)...);
}

class CpuBackend final : public Backend {
 public:
  Allocator& allocator() override { return allocator_; }
  void synchronize() override {}
  void upload(const View& target, const void* host) override {
    std::memcpy(target.data, host, target.bytes());
  }
  void download(void* host, const View& source) override {
    std::memcpy(host, source.data, source.bytes());
  }

  void map(const Launch& launch) override { run(host::map, launch); }

  void iota(const View& out) override {
    host::parallel_for(out.numel, 1, [&](std::int64_t begin, std::int64_t end) {
      std::iota(out.as<std::int64_t>() + begin, out.as<std::int64_t>() + end, begin);
    });
  }

  void random_bits(const View& out, const std::int64_t* state, bool /*state_on_device*/) override {
    const auto bytes = static_cast<std::int64_t>(out.bytes());
    const auto seed = static_cast<std::uint64_t>(state[0]);
    const std::int64_t start = state[1];
    host::parallel_for(bytes / 16, 64, [=, data = out.data](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        std::memcpy(data + 16 * i, random_block(seed, start + i).v, 16);
    });
    std::memcpy(out.data + bytes / 16 * 16, random_block(seed, start + bytes / 16).v, bytes % 16);
  }

  void reduce(Fold fold, const View& in, Lanes lanes, const View& out) override {
    run(host::reduce, fold, in, lanes, out);
  }
  void reduce_segments(Fold fold, const View& in, const View& offsets, const View& out) override {
    run(host::reduce_segments, fold, in, offsets, out);
  }
  void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
               const View& sums) override {
    run(host::moments, in, weights, lanes, centres, sums);
  }
  void scan(const View& in, Lanes lanes, const View& out) override {
    run(host::scan, in, lanes, out);
  }
  void find_extreme(Fold fold, const View& in, Lanes lanes, const View& out) override {
    run(host::find_extreme, fold, in, lanes, out);
  }
  void argsort(const View& in, bool descending, const View& out) override {
    run(host::argsort, in, descending, out);
  }
  void find_true(const View& mask, const View& out) override { run(host::find_true, mask, out); }
  void sum_exp(const View& in, std::int64_t rows, const View& peaks, const View& sums,
               const View* exps) override {
    run(host::sum_exp, in, rows, peaks, sums, exps);
  }
  void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    run(host::gather, in, lanes, picks, out);
  }
  void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    run(host::scatter_add, in, lanes, picks, out);
  }
  bool multiplies(DType dtype) const override { return dtype >= float32; }
  void matmul(const View& a, const View& b, const View& out, bool accumulate) override {
    run(host::matmul, a, b, out, accumulate);
  }
  bool convolves(DType dtype) const override { return dtype == float32; }
  bool convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                const View& weight, const View& output) override {
    run(host::convolve, convolution, part, input, weight, output, allocator_);
    return true;
  }
  void max_pool(const Window& window, const View& in, const View& out,
                const View& pixels) override {
    run(host::max_pool, window, in, out, pixels);
  }
  bool attends() const override { return host::loops().attend != nullptr; }
  void attend(const Attention& task) override { run(host::attend, task); }

 private:
  HostAllocator allocator_;
};

}  // namespace

Backend& cpu_backend() {
  return made_once([] { return CpuBackend(); });
}

}  // namespace spool::detail
