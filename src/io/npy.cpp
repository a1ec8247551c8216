// NumPy's .npy: a magic string, a version, a Python dict that describes the array, its elements.
#include "io/formats.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace spool::detail {
namespace {

/// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 12> type_codes{"b1", "u1", "i1", "i2", "i4", "i8",
                                                      "f2", "",   "f4", "f8", "c8", "c16"};

/// Parses a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(const Source& source, std::string_view text) : source_(source), rest_(text) {}

  Encoding parse() {
    std::set<std::string_view> keys;
    expect("{");
    items_until("}", [&] {
      const std::string_view key = string();
      if (!keys.insert(key).second) malformed("one " + excerpt(key));
      expect(":");
      if (key == "descr") return dtype();
      if (key == "fortran_order") return order();
      if (key == "shape") return shape();
      source_.refuse("has an unknown key ", excerpt(key), " in its header");
    });
    if (keys.size() != 3) malformed("descr, fortran_order and shape");
    skip_space();
    if (!rest_.empty()) malformed("its end");
    return encoding_;
  }

 private:
  [[noreturn]] void malformed(std::string_view expected) const {
    source_.refuse("has a damaged header: expected ", expected, " at ",
                   excerpt(rest_.substr(0, 20)));
  }

  [[noreturn]] void unreadable(const auto&... cause) const {
    try {
      source_.refuse(cause...);
    } catch (const Error& error) {
      throw UnreadableElements(error.what());
    }
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(token);
  }

  template <class Item>
  void items_until(std::string_view closing, Item item) {
    while (!accept(closing)) {
      item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) malformed("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void dtype() {
    if (accept("[")) unreadable("has a structured dtype; save each field as an array");
    const std::string_view descr = string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code.starts_with('O'))
      unreadable("holds a pickle of Python objects; save arrays of numbers instead");
    const auto* found = std::find(type_codes.begin(), type_codes.end(), code);
    const ForeignType* foreign = find_foreign_type(&ForeignType::npy_code, code);
    if (code.empty() || (found == type_codes.end() && foreign == nullptr))
      unreadable("has dtype ", excerpt(descr), ", which Spool lacks; convert it with astype");
    encoding_.foreign = foreign;
    encoding_.dtype =
        foreign != nullptr ? foreign->widened : static_cast<DType>(found - type_codes.begin());
    encoding_.big_endian = descr.starts_with('>');
  }

  void order() {
    encoding_.column_major = accept("True");
    if (!encoding_.column_major) expect("False");
  }

  void shape() {
    expect("(");
    items_until(")", [&] {
      std::uint64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc()) malformed("a size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote long integers so.
      source_.append_size(encoding_.shape, size);
    });
  }

  const Source& source_;
  std::string_view rest_;
  Encoding encoding_;
};

}  // namespace

Tensor read_npy(Source& source) {
  check_format(source, Format::npy);
  std::array<std::uint8_t, 8> start{};
  source.read(start.data(), start.size(), "header");
  const int major = start[6];
  if (major < 1 || major > 3 || start[7] != 0)
    source.refuse("has .npy version ", major, '.', int{start[7]}, ", and Spool reads 1.0 to 3.0");
  const Encoding encoding = HeaderParser(source, source.read_header(major == 1 ? 2 : 4)).parse();
  return source.read_last_tensor(encoding);
}

std::string npy_header(const FileName& file, const Tensor& tensor) {
  const std::string_view code = type_codes.at(static_cast<std::size_t>(tensor.dtype()));
  if (code.empty())
    file.refuse("cannot hold ", tensor.dtype(),
                ", which NumPy lacks; use safetensors, or to(float32)");
  std::string dict = element_size(tensor.dtype()) == 1 ? "{'descr': '|" : "{'descr': '<";
  dict.append(code).append("', 'fortran_order': False, 'shape': (");
  for (const std::int64_t size : tensor.shape()) dict.append(std::to_string(size)).append(", ");
  dict += "), }";
  // The elements start at a multiple of 64 bytes, after the 10 bytes below and a newline.
  dict.append(63 - (10 + dict.size()) % 64, ' ') += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size() % 256),
                                       static_cast<char>(dict.size() / 256)};
  return std::string(npy_magic) + version_and_length + dict;
}

}  // namespace spool::detail
