#pragma once

#include "core/check.hpp"

#include <spool/dtype.hpp>
#include <spool/tensor.hpp>

#include <zlib.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace spool::detail {

/// A type that files have and Spool lacks, whose values one of its dtypes holds exactly.
struct ForeignType {
  std::string_view safetensors_name;
  std::string_view npy_code;  ///< Empty if NumPy lacks it.
  int bits;
  DType widened;
  /// Turns `count` little-endian elements at the start of `data` into `widened` ones, in place.
  /// False if one of them is beyond that dtype.
  bool (*widen)(std::uint8_t* data, std::size_t count);
};

/// The type whose `field` is `name`, or null.
const ForeignType* find_foreign_type(std::string_view ForeignType::*field, std::string_view name);

inline constexpr std::uint64_t max_header_bytes = 100'000'000;
/// Deflate shrinks nothing by more than this.
inline constexpr double max_deflate_ratio = 1032;

/// A file, or a part of one, that a public function works on. Errors name both.
struct FileName {
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(op, path, ' ', parts...);
  }
  /// The system would take a path only up to its first zero byte.
  void check_path() const;

  std::string_view op;
  std::string path;
};

/// Text from a file, in quotes and cut to a length that suits a message.
std::string excerpt(std::string_view text);

/// How a file stores one tensor.
struct Encoding {
  /// Exact up to 2^53, and cannot overflow into a small number.
  double bytes() const;

  DType dtype = float32;
  Shape shape;
  bool big_endian = false;
  bool column_major = false;
  const ForeignType* foreign = nullptr;  ///< If set, what the file has in place of `dtype`.
};

/// Bytes that are read in order.
class Source : public FileName {
 public:
  explicit Source(FileName name) : FileName(std::move(name)) {}
  virtual ~Source() = default;

  /// The most bytes that there could be in all.
  virtual double capacity() const = 0;

  /// The first bytes, enough to tell the format. Call it before reading; it consumes nothing.
  std::string_view start();
  void read(void* out, std::size_t bytes, std::string_view what);
  /// Reads a little-endian length of `length_bytes`, and then that much text.
  std::string read_header(std::size_t length_bytes);
  /// Checks that the bytes could be there before it allocates.
  Tensor read_tensor(const Encoding& encoding);
  /// As `read_tensor`, and nothing may follow. Reaching the end verifies any checksum.
  Tensor read_last_tensor(const Encoding& encoding);
  /// Reads to the end, only to verify any checksum.
  void drain();

  /// Adds a dimension that the file states.
  void append_size(Shape& shape, std::uint64_t size) const;

 protected:
  void forget_start() { peeked_.clear(); }

 private:
  /// How many bytes there were, up to `bytes`.
  virtual std::size_t read_some(void* out, std::size_t bytes) = 0;
  std::size_t take(void* out, std::size_t bytes);
  void read_elements(const Tensor& target, const Encoding& encoding);

  std::string peeked_;
};

/// A regular file, as it is.
class PlainFile final : public Source {
 public:
  explicit PlainFile(FileName name);
  /// The file's size.
  double capacity() const override { return size_; }
  void seek(std::uint64_t position);

 private:
  std::size_t read_some(void* out, std::size_t bytes) override;

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  double size_ = 0;
};

/// A file or a pipe, unpacked if it is gzipped.
class UnpackedFile final : public Source {
 public:
  explicit UnpackedFile(FileName name);
  double capacity() const override;

 private:
  std::size_t read_some(void* out, std::size_t bytes) override;

  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace spool::detail
