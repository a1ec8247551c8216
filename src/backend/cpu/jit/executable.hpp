#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace spool::detail::host::jit {

/// An ELF object of one function, which refers to nothing but its own constants, in pages that can
/// be run and not written.
class Executable {
 public:
  /// Throws if the object needs more, or the system refuses the pages.
  explicit Executable(std::string object);

  void* entry() const { return pages_.get() + entry_; }

 private:
  struct Unmap {
    void operator()(std::byte* pages) const;
    std::size_t bytes;
  };

  std::unique_ptr<std::byte, Unmap> pages_;
  std::size_t entry_ = 0;
};

}  // namespace spool::detail::host::jit
