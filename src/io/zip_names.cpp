// The offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "io/formats.hpp"

#include <algorithm>
#include <cstring>

namespace spool::detail {
namespace {

/// A field of four bytes with this value stands for one of eight elsewhere.
constexpr std::uint64_t see_zip64 = 0xFFFFFFFF;

class ZipReader {
 public:
  explicit ZipReader(PlainFile& file)
      : file_(file), size_(static_cast<std::uint64_t>(file.capacity())) {}

  std::vector<std::string> names(std::uint64_t count) {
    std::vector<std::string> found;
    for (std::uint64_t position = count == 0 ? 0 : directory_start(); found.size() < count;) {
      const std::string entry = record(position, 46, "PK\1\2");
      const std::uint64_t name_length = field(entry, 28, 2);
      const std::string rest = bytes(position + 46, name_length + field(entry, 30, 2));
      const std::string& name = found.emplace_back(rest, 0, name_length);
      const std::uint64_t start = header_start(entry, std::string_view(rest).substr(name_length));
      const std::string own_name = bytes(start + 30, field(record(start, 30, "PK\3\4"), 26, 2));
      if (own_name != name)
        file_.refuse("is damaged: an entry is named both ", excerpt(name), " and ",
                     excerpt(own_name));
      position += 46 + rest.size() + field(entry, 32, 2);
    }
    return found;
  }

 private:
  [[noreturn]] void damaged() const { file_.refuse("is damaged: its directory leads astray"); }

  std::string bytes(std::uint64_t position, std::uint64_t length) {
    if (position > size_ || length > size_ - position) damaged();
    std::string text(length, '\0');
    file_.seek(position);
    file_.read(text.data(), text.size(), "directory");
    return text;
  }

  std::string record(std::uint64_t position, std::uint64_t length, std::string_view magic) {
    std::string text = bytes(position, length);
    if (!text.starts_with(magic)) damaged();
    return text;
  }

  std::uint64_t field(std::string_view text, std::size_t offset, std::size_t length) const {
    if (offset + length > text.size()) damaged();
    std::uint64_t value = 0;
    std::memcpy(&value, text.data() + offset, length);
    return value;
  }

  std::uint64_t directory_start() {
    // The last record has 22 bytes and a comment, and may follow 20 that lead to its ZIP64 form.
    const std::uint64_t length = std::min<std::uint64_t>(size_, 20 + 22 + 0xFFFF);
    const std::string tail = bytes(size_ - length, length);
    const std::size_t end = tail.rfind(zip_end_magic, tail.size() - 22);
    if (end == std::string::npos) damaged();
    if (end < 20 || tail.compare(end - 20, 4, "PK\6\7") != 0) return field(tail, end + 16, 4);
    return field(record(field(tail, end - 12, 8), 56, "PK\6\6"), 48, 8);
  }

  std::uint64_t header_start(std::string_view entry, std::string_view extras) const {
    if (field(entry, 42, 4) != see_zip64) return field(entry, 42, 4);
    std::size_t at = 0;
    while (field(extras, at, 2) != 1) at += 4 + field(extras, at + 2, 2);
    // The two sizes come first, each only if it too is large.
    for (const std::size_t size : {20, 24}) at += field(entry, size, 4) == see_zip64 ? 8 : 0;
    return field(extras, at + 4, 8);
  }

  PlainFile& file_;
  std::uint64_t size_;
};

}  // namespace

std::vector<std::string> checked_zip_names(PlainFile& file, std::uint64_t count) {
  return ZipReader(file).names(count);
}

}  // namespace spool::detail
