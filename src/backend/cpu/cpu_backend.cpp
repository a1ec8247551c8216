#include "backend/cpu/host_allocator.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/quiet_floats.hpp"
#include "core/fork.hpp"

namespace spool::detail {
namespace {

/// The others stand for several launches, on a device where those are dear.
template <class Kind>
constexpr bool has_kernel(const Kind* /*task*/) {
  return !(std::is_same_v<Kind, task::Unpool> || std::is_same_v<Kind, task::BiasedMatmul> ||
           std::is_same_v<Kind, task::Drop> || std::is_same_v<Kind, task::ScoreLogits> ||
           std::is_same_v<Kind, task::LogitSlopes> || std::is_same_v<Kind, task::PeerCopy>);
}

class CpuBackend final : public Backend {
 public:
  Allocator& allocator() override { return allocator_; }
  void synchronize() override {}

  bool supports(Task kind, DType dtype) const override {
    if (std::holds_alternative<const task::Matmul*>(kind)) return dtype != boolean;
    if (std::holds_alternative<const task::Convolve*>(kind)) return dtype == float32;
    if (std::holds_alternative<const task::Attend*>(kind))
      return dtype == float32 && host::loops().attend != nullptr;
    return std::visit([](const auto* each) { return has_kernel(each); }, kind);
  }

  void run(Task task) override {
    const host::QuietFloats quiet;
    std::visit(
        []<class Kind>(const Kind* each) {
          if constexpr (!has_kernel(static_cast<const Kind*>(nullptr))) {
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
