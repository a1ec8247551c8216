// Arrays in device memory, as the plain loops of cuBLAS and cuDNN see them.
#pragma once

#include "half.hpp"
#include "memory.hpp"

namespace emulator {

struct Half {
  explicit Half(double value) : bits(to_half(value)) {}
  operator float() const { return from_half(bits); }
  std::uint16_t bits;
};

struct Bfloat {
  explicit Bfloat(double value) : bits(to_bfloat(value)) {}
  operator float() const { return from_bfloat(bits); }
  std::uint16_t bits;
};

/// A float32 as tensor cores take it, with 11 digits.
inline float as_tf32(float value) { return static_cast<float>(rounded(value, 10, -126)); }

/// The `count` elements at a device pointer, or an Error.
template <class T>
T* elements(const void* pointer, Word count) {
  if (count == 0) return nullptr;
  if (address_of(pointer) % sizeof(T) != 0)
    fail(cudaErrorMisalignedAddress, "misaligned elements at ", hex(address_of(pointer)));
  return reinterpret_cast<T*>(resolve(address_of(pointer), count * sizeof(T)));
}

/// A factor such as alpha, which a library reads from the host during the call.
template <class T, class Status>
T host_scalar(const void* pointer, Status invalid) {
  if (pointer == nullptr || is_device_address(address_of(pointer)))
    fail(invalid, "alpha and beta must point to host memory");
  return *static_cast<const T*>(pointer);
}

/// What a handle takes of its device's memory. The real libraries do not say how much.
inline constexpr Word handle_bytes = 2 << 20;

/// A library may write anything to its workspace. Poisoning the start of it is quick.
inline void use_workspace(const void* workspace, Word bytes) {
  if (bytes != 0) poison(resolve(address_of(workspace), bytes), std::min<Word>(bytes, 1 << 16));
}

}  // namespace emulator
