#include "runtime/image.hpp"

#include "support.hpp"

#include <dlfcn.h>
#include <fatbinary_section.h>

#include <cstring>

namespace emulator {
namespace {

// NVIDIA does not document these two. They are as nvcc 13 writes them.
struct FatBinary {
  static constexpr std::uint32_t expected_magic = 0xBA55ED50;
  std::uint32_t magic;
  std::uint16_t version, header_size;
  Word size;
};

struct Entry {
  enum Flags : Word { lz4 = 0x2000, zstd = 0x8000 };
  static constexpr std::uint16_t ptx = 1;
  std::uint16_t kind, version;
  std::uint32_t header_size;
  Word size;
  std::uint32_t packed_size, unused, code_version, architecture, name_offset, name_size;
  Word flags, reserved, unpacked_size;
};

/// Both libraries come with any system that has dpkg or systemd, though their headers do not.
template <class Signature>
Signature* system_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW);
  if (handle == nullptr) unsupported("a compressed fat binary without ", library);
  return reinterpret_cast<Signature*>(dlsym(handle, name));
}

std::string unpacked(const Entry& entry) {
  const char* bytes = reinterpret_cast<const char*>(&entry) + entry.header_size;
  if ((entry.flags & (Entry::lz4 | Entry::zstd)) == 0) return {bytes, strnlen(bytes, entry.size)};
  std::string ptx(entry.unpacked_size, 0);
  const Word size =
      (entry.flags & Entry::zstd) != 0
          ? system_function<std::size_t(char*, std::size_t, const char*, std::size_t)>(
                "libzstd.so.1", "ZSTD_decompress")(ptx.data(), ptx.size(), bytes, entry.packed_size)
          : system_function<int(const char*, char*, int, int)>(
                "liblz4.so.1", "LZ4_decompress_safe")(bytes, ptx.data(), entry.packed_size,
                                                      ptx.size());
  if (size != ptx.size()) unsupported("the compression of this fat binary");
  return ptx.substr(0, ptx.find('\0'));
}

std::string newest_ptx(const FatBinary& binary, int architecture) {
  const char* start = reinterpret_cast<const char*>(&binary) + binary.header_size;
  const Entry* best = nullptr;
  for (const char* at = start; at < start + binary.size;) {
    const auto* entry = reinterpret_cast<const Entry*>(at);
    if (entry->kind == Entry::ptx && static_cast<int>(entry->architecture) <= architecture &&
        (best == nullptr || entry->architecture > best->architecture))
      best = entry;
    at += entry->header_size + entry->size;
  }
  if (best == nullptr)
    unsupported("a fat binary with no PTX for compute_", architecture, " or below");
  return unpacked(*best);
}

}  // namespace

std::string ptx_of(const void* image, int architecture) {
  std::uint32_t magic = 0;
  std::memcpy(&magic, image, sizeof magic);
  if (magic == FATBINC_MAGIC)
    return ptx_of(static_cast<const __fatBinC_Wrapper_t*>(image)->data, architecture);
  if (magic == FatBinary::expected_magic)
    return newest_ptx(*static_cast<const FatBinary*>(image), architecture);
  if (std::memcmp(image, "\177ELF", 4) == 0)
    unsupported("a real cubin. Does it come from a cache that was filled without the emulator?");
  return static_cast<const char*>(image);
}

}  // namespace emulator
