#include "runtime/api.hpp"

#include "runtime/stream.hpp"

#include <unistd.h>

#include <utility>

namespace emulator {
namespace {

constexpr int refused_status = 70;

Word refusals = 0;
const pid_t first_process = getpid();
auto& counts = *new std::map<std::string_view, Word>{
    {"allocations", 0}, {"kernel launches", 0}, {"synchronisations", 0}};

/// Runs after the program's own destructors. Work that nothing waited for may still hold a fault.
[[gnu::destructor]] void finish() {
  if (getpid() != first_process) return;
  const std::lock_guard lock(api_mutex());
  run_all_streams();
  if (setting("CUDA_EMULATOR_COUNTS", 0) != 0) {
    for (const auto& [kind, total] : counts) report(kind, ": ", total);
  }
  if (refusals == 0) return;
  report("failing, because calls were refused: ", refusals);
  std::fflush(nullptr);
  _exit(refused_status);
}

}  // namespace

std::recursive_mutex& api_mutex() {
  static auto& mutex = *new std::recursive_mutex;
  return mutex;
}

void note_refusal(const char* call, const std::string& why) {
  report("REFUSED ", call, ": ", why);
  ++refusals;
}

void count(const char* kind, std::string_view detail, Word amount) {
  static const bool traces = setting("CUDA_EMULATOR_TRACE", 0) != 0;
  counts[kind] += amount;
  if (traces) report(kind, " +", amount, detail.empty() ? "" : ": ", detail);
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

int device_count() {
  static const int value = setting("CUDA_EMULATOR_DEVICES", 1);
  return value;
}

int use_device() {
  this_thread().has_context = true;
  return this_thread().device;
}

Word fresh_handle() {
  static Word last = 0x1000;
  return last += 16;
}

}  // namespace emulator

using namespace emulator;

extern "C" {

/// One line of the counts, for tests.
Word cuda_emulator_count(const char* kind) {
  const std::lock_guard lock(api_mutex());
  const auto found = counts.find(kind);
  return found != counts.end() ? found->second : 0;
}

cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  static void* const real = real_function("libcudart.so", __func__);
  return reinterpret_cast<decltype(&cudaGetErrorName)>(real)(error);
}

const char* cudaGetErrorString(cudaError_t error) {
  static void* const real = real_function("libcudart.so", __func__);
  return reinterpret_cast<decltype(&cudaGetErrorString)>(real)(error);
}
}
