// The memory that kernels can reach. A device address points into pages that the host can neither
// read nor write, and the bytes live elsewhere. No device address is handed out twice.
#pragma once

#include "support.hpp"

#include <cstddef>

namespace emulator {

/// In place of a device's number: page-locked host memory, which every device reaches.
inline constexpr int host = -1;

struct Allocation {
  Word address = 0;
  Word size = 0;
  std::byte* data = nullptr;
  int device = host;
  bool is_managed = false;  ///< Then `device` is `host`, as all can reach it.

  bool holds(Word start, Word bytes) const {
    return start - address < size && bytes <= size - (start - address);
  }
};

inline Word address_of(const void* pointer) { return reinterpret_cast<Word>(pointer); }

Word total_memory();
Word free_memory(int device);
Allocation& allocate(Word size, int device);
void release(Word address, bool on_device);

/// Null for ordinary host memory, and for device addresses that are not allocated.
const Allocation* find_allocation(Word address);
bool is_device_address(Word address);

/// The device whose work is running, and which may not touch another's memory; else `host`.
inline int running_device = host;

/// Has the next crash say so if it came from touching device memory. A test framework may have
/// replaced the signal handler since the last call.
void explain_crashes();

/// The allocation that holds all of a range, or an Error that says what is there instead.
const Allocation& allocation_of(Word address, Word bytes);
std::byte* resolve(Word address, Word bytes);

/// Fills with what reads as NaN in every float type, and as a huge number in the wider integers.
void poison(std::byte* data, std::size_t bytes);
inline constexpr Word poison_word = 0x7FF77FF77FF77FF7;

}  // namespace emulator
