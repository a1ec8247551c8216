#include "backend/cpu/jit/jit.hpp"

#include "backend/cpu/jit/llvm.hpp"
#include "backend/cpu/libraries.hpp"
#include "backend/cpu/loops.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"

#include <cstdlib>

namespace spool::detail::host::jit {
namespace {

/// In passes of a loop over one element. Counting, not timing, makes every run compile alike.
constexpr std::int64_t millisecond = 10'000'000;
constexpr std::int64_t price_of_loading = 30 * millisecond;

constinit std::mutex compiler;
constinit std::atomic<bool> is_loaded = false;
/// What kernels that were hot enough have missed while LLVM was not yet worth loading.
constinit std::atomic<std::int64_t> missed_by_all = 0;

Policy first_policy() {
  const char* variable = std::getenv("SPOOL_JIT");
  const std::string_view setting = variable != nullptr && *variable != 0 ? variable : "1";
  if (setting != "0" && setting != "1" && setting != "always")
    fail("SPOOL_JIT", '"', setting, "\" is not one of 0, 1 and always");
  if (setting != "0" && loops().machine_code != nullptr) {
    log_event(LogLevel::info,
              "cpu: kernels start on tiles, and LLVM is looked for once one is hot");
    return setting == "1" ? Policy::when_hot : Policy::always;
  }
  log_event(LogLevel::info, "cpu: kernels run on tiles, as ",
            setting == "0" ? "SPOOL_JIT is 0" : "this SIMD target has no machine code");
  return Policy::never;
}

/// LLVM recurses along chains of values. A stack that is not the thread's own, such as a fiber's,
/// has no known end.
bool has_stack(std::size_t bytes) {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return false;
  void* end = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &end, &size);
  pthread_attr_destroy(&attributes);
  const std::uintptr_t left = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) -
                              reinterpret_cast<std::uintptr_t>(end);
  return left >= bytes && left <= size;
}

/// LLVM aborts when memory runs out, and what it maps would be taken from the user's tensors.
bool has_ample_memory() { return !memory_is_capped() || make_room(1024 * megabyte); }

}  // namespace

std::atomic<Policy>& policy() {
  return made_once([] { return std::atomic(first_policy()); });
}

Counts& counts() {
  static constinit Counts counts;
  return counts;
}

MachineCode::MachineCode(const Program& program) : program_(program) {
  size_ = 4 * std::ssize(program.outputs) + 4 * std::ssize(program.inputs);
  for (const Instruction& instruction : program.code) {
    const int cost = traits_of(instruction.prim).cost;
    size_ += cost == traits_of(Prim::exp).cost ? 30 : 1;
  }
  // Scheduling and register allocation are quadratic in a long function.
  price_ = millisecond * (80 + 2 * size_ + size_ * size_ / 500) / 20;
}

TileFunction MachineCode::find(const Forms& forms, std::int64_t saving) const {
  const Variant& variant = variants_.get(forms, 0, [] { return Variant(); });
  if (const TileFunction function = variant.function.load(std::memory_order_acquire))
    return function;
  if (variant.has_failed.load(std::memory_order_relaxed)) return nullptr;
  // This launch counts only once it has run: it may be the last.
  const bool is_hot = policy() == Policy::always ||
                      (variant.missed.fetch_add(saving, std::memory_order_relaxed) >= price_ &&
                       (is_loaded || missed_by_all.fetch_add(saving) >= price_of_loading));
  if (is_hot) compile(forms, variant);
  return variant.function;
}

void MachineCode::compile(const Forms& forms, const Variant& variant) const {
  if (is_exiting()) return;
  const ForkDelay delay;
  // While another thread compiles, the tiles go on.
  const std::unique_lock lock(compiler, std::try_to_lock);
  if (!lock || is_exiting() || variant.code) return;
  variant.missed = 0;
  if (!has_stack(megabyte + 512 * size_) || !has_ample_memory()) return;
  try {
    if (!load_llvm()) return policy().store(Policy::never);
    const Target& target = *loops().machine_code;
    variant.code.emplace(compile_to_object(write_tile_function(program_, forms, target), target));
    variant.function = reinterpret_cast<TileFunction>(variant.code->entry());
    ++counts().compiled;
    log_event(LogLevel::debug, "cpu: compiled a kernel of ", program_.code.size(), " instructions");
  } catch (const std::exception& error) {
    variant.has_failed = true;
    ++counts().failed;
    log_event(LogLevel::warning, "cpu: a kernel stays on tiles: ", error.what());
  }
  if (!is_loaded.exchange(true)) watch_for_exit();
}

}  // namespace spool::detail::host::jit
