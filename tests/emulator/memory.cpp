#include "memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <utility>

namespace emulator {
namespace {

constexpr Word alignment = 256;  // All that cudaMalloc promises.
constexpr Word gap = 1 << 20;    // Between allocations, so that an overrun lands in none.

Word reserved_size = Word{1} << 42;
Word reserved = 0;
Word handed_out = 0;
auto& used = *new std::map<int, Word>;
auto& allocations = *new std::map<Word, Allocation>;  // Programs free memory while they exit.
struct sigaction previous_action;

void explain_crash(int, siginfo_t* info, void*) {
  constexpr std::string_view message = "cuda-emulator: host code touched device memory\n";
  static bool is_first = true;  // The previous handler may pass the signal back.
  if (!std::exchange(is_first, false)) return signal(SIGSEGV, SIG_DFL), void(raise(SIGSEGV));
  if (is_device_address(address_of(info->si_addr))) (void)!write(2, message.data(), message.size());
  sigaction(SIGSEGV, &previous_action, nullptr);  // The access is now repeated.
}

void reserve_addresses() {
  // ThreadSanitizer leaves a program less.
  for (; reserved_size >= Word{1} << 34; reserved_size /= 2) {
    void* pages =
        mmap(nullptr, reserved_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) continue;
    reserved = address_of(pages);
    return;
  }
  unsupported("a process that cannot reserve 16 GiB of addresses");
}

}  // namespace

void explain_crashes() {
  struct sigaction action {
  }, replaced{};
  action.sa_sigaction = explain_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &replaced);
  if (replaced.sa_sigaction != explain_crash) previous_action = replaced;
}

Word total_memory() { return static_cast<Word>(setting("CUDA_EMULATOR_MIB", 4096)) << 20; }
Word free_memory(int device) { return total_memory() - used[device]; }
bool is_device_address(Word address) { return reserved != 0 && address - reserved < reserved_size; }

void poison(std::byte* data, std::size_t bytes) {
  std::size_t i = 0;
  for (; i + 8 <= bytes; i += 8) std::memcpy(data + i, &poison_word, 8);
  if (i < bytes) std::memcpy(data + i, &poison_word, bytes - i);
}

Allocation& allocate(Word size, int device) {
  if (device != host && size > free_memory(device)) fail(cudaErrorMemoryAllocation);
  auto* data = static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(size, alignment)));
  if (data == nullptr) fail(cudaErrorMemoryAllocation);
  poison(data, size);
  Word address = address_of(data);
  if (device != host) {
    if (reserved == 0) reserve_addresses();
    explain_crashes();
    address = reserved + round_up(handed_out, gap) + gap + alignment;
    handed_out = address + size - reserved;
    if (handed_out > reserved_size) unsupported("so many allocations in one process");
  }
  used[device] += size;
  return allocations[address] = {address, size, data, device};
}

void release(Word address, bool on_device) {
  const auto found = allocations.find(address);
  if (found == allocations.end() ||
      (found->second.device != host || found->second.is_managed) != on_device)
    fail(cudaErrorInvalidValue, hex(address), " is not the start of such an allocation");
  used[found->second.device] -= found->second.size;
  std::free(found->second.data);
  allocations.erase(found);
}

const Allocation* find_allocation(Word address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin() || !(--after)->second.holds(address, 1)) return nullptr;
  return &after->second;
}

const Allocation& allocation_of(Word address, Word bytes) {
  const Allocation* found = find_allocation(address);
  if (found != nullptr && found->holds(address, bytes)) {
    if (found->device == host || running_device == host || found->device == running_device)
      return *found;
    fail(cudaErrorIllegalAddress, "device ", running_device, " touched memory of device ",
         found->device);
  }
  const std::string access = text("access to ", bytes, " bytes at ", hex(address));
  if (found == nullptr && !is_device_address(address))
    fail(cudaErrorIllegalAddress, access, ", which is neither device nor page-locked memory");
  auto near = allocations.upper_bound(address + gap / 2);
  if (found == nullptr && near != allocations.begin()) {
    --near;
    if (address < near->first + near->second.size + gap / 2) found = &near->second;
  }
  if (found == nullptr) fail(cudaErrorIllegalAddress, access, ", which is freed or far astray");
  fail(cudaErrorIllegalAddress, "out-of-bounds ", access, ": offset ",
       static_cast<std::int64_t>(address - found->address), " of an allocation of ", found->size);
}

std::byte* resolve(Word address, Word bytes) {
  const Allocation& allocation = allocation_of(address, bytes);
  return allocation.data + (address - allocation.address);
}

}  // namespace emulator
