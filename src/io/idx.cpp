#include "core/check.hpp"

#include <spool/spool.hpp>

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

namespace spool {
namespace {

/// zlib reads gzipped and plain files alike.
class IdxFile {
 public:
  explicit IdxFile(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) refuse("cannot be opened: ", std::strerror(errno));
    gzbuffer(file_.get(), 1 << 17);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    detail::fail("load_tensor", path_, ' ', parts...);
  }

  /// How many bytes there were, up to `bytes`.
  std::size_t read_some(void* out, std::size_t bytes) {
    const std::size_t count = gzfread(out, 1, bytes, file_.get());
    int status = Z_OK;
    const char* message = gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse("cannot be read: ", std::strerror(errno));
    if (status == Z_BUF_ERROR) refuse("is truncated: its gzip stream ends early");
    if (status != Z_OK) refuse("is damaged (", message, ")");
    return count;
  }

  void read(void* out, std::size_t bytes, std::string_view what) {
    if (const std::size_t count = read_some(out, bytes); count != bytes)
      refuse("is truncated: its ", what, " should take ", bytes, " bytes, and has ", count);
  }

  /// The most that the file could hold. Deflate shrinks nothing by more than 1032 to 1.
  double capacity() const {
    std::error_code unknown;
    return static_cast<double>(std::filesystem::file_size(path_, unknown)) *
           (gzdirect(file_.get()) != 0 ? 1 : 1032);
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

std::optional<DType> dtype_of_code(std::uint8_t code) {
  switch (code) {
    case 0x08: return uint8;
    case 0x09: return int8;
    case 0x0B: return int16;
    case 0x0C: return int32;
    case 0x0D: return float32;
    case 0x0E: return float64;
    default: return std::nullopt;
  }
}

void from_big_endian(void* data, std::size_t bytes, int size) {
  if (size == 1 || std::endian::native == std::endian::big) return;
  for (auto *element = static_cast<std::byte*>(data), *end = element + bytes; element != end;
       element += size)
    std::reverse(element, element + size);
}

}  // namespace

Tensor load_tensor(const std::string& path) {
  IdxFile file(path);
  std::array<std::uint8_t, 4> magic{};
  file.read(magic.data(), magic.size(), "header");
  const std::optional<DType> dtype = dtype_of_code(magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || !dtype) file.refuse("is not an IDX file");
  if (magic[3] > Shape::max_rank)
    file.refuse("has ", int{magic[3]}, " dimensions, and a tensor has at most ", Shape::max_rank);

  std::vector<std::uint32_t> sizes(magic[3]);
  file.read(sizes.data(), sizes.size() * 4, "list of sizes");
  from_big_endian(sizes.data(), sizes.size() * 4, 4);
  double claimed = element_size(*dtype);
  for (const std::uint32_t size : sizes) claimed *= size;
  if (claimed > file.capacity())
    file.refuse("is truncated: it is too small for ", *dtype, " data of shape ", Shape(sizes));

  Tensor values = empty(sizes, {.dtype = dtype});
  const auto bytes = static_cast<std::size_t>(values.numel() * element_size(*dtype));
  file.read(values.data_ptr(), bytes, "data");
  // Reading on to the end also makes zlib verify the checksum.
  if (file.read_some(magic.data(), 1) != 0)
    file.refuse("has more data than its shape ", values.shape(), " takes");
  from_big_endian(values.data_ptr(), bytes, element_size(*dtype));
  return values;
}

}  // namespace spool
