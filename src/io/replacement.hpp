#pragma once

#include "backend/fusion/deferral.hpp"
#include "io/source.hpp"
#include "tape/tensor_impl.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <optional>

namespace spool::detail {

/// A new file that takes the place of the one at a path in one step, or is removed.
class Replacement {
 public:
  /// Makes an empty file beside the one that the path leads to.
  explicit Replacement(FileName name);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  /// For a library that writes by name, in place of `append`.
  const std::filesystem::path& draft_path() const { return draft_; }
  void append(std::string_view bytes);
  /// Puts the file on the disk, with the old one's permissions, and then renames it.
  void commit();

 private:
  void check(bool succeeded) const;

  FileName name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::optional<struct stat> old_;
  int descriptor_ = -1;
};

/// A tensor's elements in row-major order on the host. It copies only a strided or GPU tensor.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor) : packed_(tensor.detach().to(cpu).contiguous()) {}
  std::string_view view() const {
    return {reinterpret_cast<const char*>(fusion::settled(impl(packed_), "saving")),
            static_cast<std::size_t>(packed_.numel() * element_size(packed_.dtype()))};
  }

 private:
  Tensor packed_;
};

}  // namespace spool::detail
