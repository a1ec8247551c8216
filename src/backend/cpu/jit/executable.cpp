#include "backend/cpu/jit/executable.hpp"

#include "core/check.hpp"

#include <elf.h>
#include <sys/mman.h>

#include <cstring>
#include <system_error>

namespace spool::detail::host::jit {
namespace {

constexpr std::string_view step = "loading machine code";

template <class T>
T read(const std::string& object, std::size_t start, std::size_t index = 0) {
  T record;
  std::memcpy(&record, &object[start + index * sizeof(T)], sizeof(T));
  return record;
}

/// The four bytes `word`, made to reach what is `distance` from them.
std::uint32_t relocated(std::uint32_t word, std::uint64_t kind, std::int64_t distance) {
  const auto bits = static_cast<std::uint32_t>(distance);
  if (kind == R_X86_64_PC32) return bits;
  const bool is_arm = kind == R_AARCH64_LD_PREL_LO19 || kind == R_AARCH64_ADR_PREL_LO21;
  if (!is_arm || std::abs(distance) >= 1 << 20) fail(step, "a relocation of type ", kind);
  return word | (bits >> 2 & 0x7FFFF) << 5 | (bits & 3) << 29;
}

/// Each section stays at its offset in the file, which has its alignment. Gives the function's.
std::size_t link(std::string& object) {
  const auto header = read<Elf64_Ehdr>(object, 0);
  const auto section = [&](std::size_t i) { return read<Elf64_Shdr>(object, header.e_shoff, i); };
  std::size_t entry = 0;
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if ((table.sh_flags & SHF_EXECINSTR) != 0) entry = table.sh_offset;
    for (std::size_t k = 0; table.sh_type == SHT_RELA && k < table.sh_size / table.sh_entsize;
         ++k) {
      const auto [offset, info, addend] = read<Elf64_Rela>(object, table.sh_offset, k);
      const auto symbol =
          read<Elf64_Sym>(object, section(table.sh_link).sh_offset, ELF64_R_SYM(info));
      if (symbol.st_shndx == SHN_UNDEF) fail(step, "it calls a function of a library");
      const std::size_t place = section(table.sh_info).sh_offset + offset;
      const auto distance =
          static_cast<std::int64_t>(section(symbol.st_shndx).sh_offset + symbol.st_value - place);
      const std::uint32_t word =
          relocated(read<std::uint32_t>(object, place), ELF64_R_TYPE(info), distance + addend);
      std::memcpy(&object[place], &word, sizeof word);
    }
  }
  return entry;
}

}  // namespace

Executable::Executable(std::string object)
    : pages_(nullptr, {object.size()}), entry_(link(object)) {
  void* pages =
      mmap(nullptr, object.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)  // NOLINT(performance-no-int-to-ptr): the macro's
    fail(step, std::system_category().message(errno));
  pages_.reset(static_cast<std::byte*>(pages));
  std::memcpy(pages, object.data(), object.size());
  __builtin___clear_cache(static_cast<char*>(pages), static_cast<char*>(pages) + object.size());
  if (mprotect(pages, object.size(), PROT_READ | PROT_EXEC) != 0)
    fail(step, std::system_category().message(errno));
}

void Executable::Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

}  // namespace spool::detail::host::jit
