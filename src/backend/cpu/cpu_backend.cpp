#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/quiet_floats.hpp"
#include "core/fork.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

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

class CpuBackend final : public Backend {
 public:
  Allocator& allocator() override { return allocator_; }
  void synchronize() override {}

  bool supports(Task kind, DType dtype) const override {
    if (std::holds_alternative<const task::Matmul*>(kind)) return dtype != boolean;
    if (std::holds_alternative<const task::Convolve*>(kind)) return dtype == float32;
    if (std::holds_alternative<const task::Attend*>(kind))
      return dtype == float32 && host::loops().attend != nullptr;
    return !std::holds_alternative<const task::Unpool*>(kind);
  }

  void run(Task task) override {
    const host::QuietFloats quiet;
    std::visit(
        []<class Kind>(const Kind* each) {
          if constexpr (std::is_same_v<Kind, task::Unpool>) {
            fail("cpu", "this device has no kernel for the task");
          } else {
            host::run(*each);
          }
        },
        task);
  }

  Deferral deferral_of(const task::Map& task) override { return host::deferral_of(task); }

 private:
  HostAllocator allocator_;
};

}  // namespace

Backend& cpu_backend() {
  return made_once([] { return CpuBackend(); });
}

}  // namespace spool::detail
