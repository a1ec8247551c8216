#include "io/source.hpp"

#include "backend/fusion/deferral.hpp"
#include "core/dtype.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/factories.hpp>

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>

namespace spool::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written as memory");

void check_could_be_file(const FileName& file) {
  file.check_path();
  std::error_code unknown;
  if (std::filesystem::is_directory(file.path, unknown))
    file.refuse("is a directory; name a file inside it");
}

template <int size>
void reverse_each(std::uint8_t* data, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; i += size) std::reverse(data + i, data + i + size);
}

}  // namespace

std::string excerpt(std::string_view text) {
  constexpr std::size_t most = 200;
  std::string shown(text.substr(0, most));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' '; }, '?');
  return '"' + shown + (text.size() > most ? "...\"" : "\"");
}

void FileName::check_path() const {
  if (path.find('\0') != std::string::npos)
    fail(op, "the path ", excerpt(path), " has a zero byte");
}

double Encoding::bytes() const {
  double total = foreign != nullptr ? foreign->bits / 8.0 : element_size(dtype);
  for (const std::int64_t size : shape) total *= static_cast<double>(size);
  return total;
}

std::string_view Source::start() {
  if (peeked_.empty()) {
    peeked_.resize(128);
    peeked_.resize(read_some(peeked_.data(), peeked_.size()));
  }
  return peeked_;
}

std::size_t Source::take(void* out, std::size_t bytes) {
  const std::size_t early = peeked_.copy(static_cast<char*>(out), bytes);
  peeked_.erase(0, early);
  return early == bytes ? early : early + read_some(static_cast<char*>(out) + early, bytes - early);
}

void Source::read(void* out, std::size_t bytes, std::string_view what) {
  if (take(out, bytes) != bytes) refuse("is truncated: it ends inside its ", what);
}

std::string Source::read_header(std::size_t length_bytes) {
  std::uint64_t length = 0;
  read(&length, length_bytes, "header");
  if (length > max_header_bytes)
    refuse("claims a header of ", length, " bytes, and the limit is 100 MB");
  if (static_cast<double>(length) > capacity())
    refuse("is truncated: it is too small for its header of ", length, " bytes");
  std::string header(length, '\0');
  read(header.data(), header.size(), "header");
  return header;
}

void Source::append_size(Shape& shape, std::uint64_t size) const {
  if (shape.size() == Shape::max_rank)
    refuse("has a tensor of more than ", Shape::max_rank, " dimensions, which is the limit");
  if (size > std::numeric_limits<std::int64_t>::max())
    refuse("claims a dimension of size ", size, ", which no tensor can have");
  shape.push_back(static_cast<std::int64_t>(size));
}

/// Fills `target` in its row-major order. A strided one goes through small buffers.
void Source::read_elements(const Tensor& target, const Encoding& encoding) {
  constexpr std::size_t buffer_bytes = std::size_t{1} << 20;
  const auto count = static_cast<std::size_t>(target.numel());
  const std::size_t bytes = count * element_size(target.dtype());
  if (target.is_contiguous()) {
    const ForeignType* foreign = encoding.foreign;
    const std::size_t stored = foreign != nullptr ? count * foreign->bits / 8 : bytes;
    auto* data = reinterpret_cast<std::uint8_t*>(fusion::settled(impl(target), "loading"));
    impl(target).storage->bump_version();
    read(data, stored, "data");
    const int word =
        foreign != nullptr ? foreign->bits / 8 : element_size(real_type(target.dtype()));
    if (encoding.big_endian && word == 2) reverse_each<2>(data, stored);
    if (encoding.big_endian && word == 4) reverse_each<4>(data, stored);
    if (encoding.big_endian && word == 8) reverse_each<8>(data, stored);
    if (foreign != nullptr && !foreign->widen(data, count))
      refuse("has a uint64 value of 2^63 or more, which no dtype holds");
    if (target.dtype() == boolean)
      std::transform(data, data + bytes, data, [](std::uint8_t byte) { return byte != 0; });
  } else if (bytes <= buffer_bytes) {
    const Tensor buffer = empty_like(target);
    read_elements(buffer, encoding);
    target.copy_(buffer);
  } else if (target.size(0) == 1) {
    read_elements(target[0], encoding);
  } else {
    read_elements(target.slice(0, 0, target.size(0) / 2), encoding);
    read_elements(target.slice(0, target.size(0) / 2), encoding);
  }
}

Tensor Source::read_tensor(const Encoding& encoding) {
  if (encoding.bytes() > capacity())
    refuse("is truncated: it is too small for ", encoding.dtype, " data of shape ", encoding.shape);
  Tensor values;
  try {
    values = empty(encoding.shape, {.dtype = encoding.dtype});
  } catch (const Error& error) {
    refuse("cannot be loaded (", error.what(), ")");
  }
  Shape reversed;
  for (std::int64_t d = values.dim(); d-- > 0;) reversed.push_back(d);
  read_elements(encoding.column_major ? values.permute(reversed) : values, encoding);
  return values;
}

Tensor Source::read_last_tensor(const Encoding& encoding) {
  Tensor values = read_tensor(encoding);
  if (char extra = 0; take(&extra, 1) != 0)
    refuse("has more data than its shape ", encoding.shape, " takes");
  return values;
}

void Source::drain() {
  std::string buffer(1 << 16, '\0');
  while (take(buffer.data(), buffer.size()) != 0) continue;
}

PlainFile::PlainFile(FileName name)
    : Source(std::move(name)), file_(nullptr, [](std::FILE* file) { return std::fclose(file); }) {
  check_could_be_file(*this);
  std::error_code unknown;
  if (std::filesystem::is_other(path, unknown)) refuse("is not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  struct stat status {};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0)
    refuse("cannot be opened: ", std::strerror(errno));
  size_ = static_cast<double>(status.st_size);
}

void PlainFile::seek(std::uint64_t position) {
  forget_start();
  if (fseeko(file_.get(), static_cast<off_t>(position), SEEK_SET) != 0)
    refuse("cannot be read: ", std::strerror(errno));
}

std::size_t PlainFile::read_some(void* out, std::size_t bytes) {
  const std::size_t count = std::fread(out, 1, bytes, file_.get());
  if (std::ferror(file_.get()) != 0) refuse("cannot be read: ", std::strerror(errno));
  return count;
}

UnpackedFile::UnpackedFile(FileName name) : Source(std::move(name)), file_(nullptr, gzclose) {
  check_could_be_file(*this);
  file_.reset(gzopen(path.c_str(), "rbe"));
  if (!file_) refuse("cannot be opened: ", std::strerror(errno));
  gzbuffer(file_.get(), 1 << 17);
}

double UnpackedFile::capacity() const {
  std::error_code unknown;  // A pipe has no size, and so gets the largest.
  return static_cast<double>(std::filesystem::file_size(path, unknown)) *
         (gzdirect(file_.get()) != 0 ? 1 : max_deflate_ratio);
}

std::size_t UnpackedFile::read_some(void* out, std::size_t bytes) {
  const std::size_t count = gzfread(out, 1, bytes, file_.get());
  int status = Z_OK;
  const char* message = gzerror(file_.get(), &status);
  if (status == Z_ERRNO) refuse("cannot be read: ", std::strerror(errno));
  if (status == Z_BUF_ERROR) refuse("is truncated: its gzip stream ends early");
  if (status != Z_OK) refuse("is damaged (", message, ")");
  return count;
}

}  // namespace spool::detail
