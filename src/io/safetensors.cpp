// safetensors: a 64-bit length, a JSON header of that length, and then the tensors with no gaps.
#include "io/formats.hpp"
#include "io/replacement.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <deque>

namespace spool::detail {
namespace {

using nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";
/// In the order of DType. The format has no complex128.
constexpr std::array<std::string_view, 11> type_names{"BOOL", "U8",   "I8",  "I16", "I32", "I64",
                                                      "F16",  "BF16", "F32", "F64", "C64"};

struct Entry {
  std::string name;
  Encoding encoding;
  std::array<std::uint64_t, 2> offsets{};
};

/// Takes the header event by event. A tree of it could be many times the size of the file.
class HeaderReader final : public json::json_sax_t {
 public:
  HeaderReader(const Source& source, Metadata& wanted) : source_(source), wanted_(wanted) {}

  bool start_object(std::size_t /*size*/) override {
    if (depth_ == 1) {
      seen_ = {};
      offset_count_ = 0;
    } else if (depth_ != 0) {
      other_value();
    }
    return descend();
  }

  bool end_object() override {
    if (--depth_ != 1 || in_metadata()) return true;
    if (!seen_[dtype] || !seen_[shape] || offset_count_ != 2)
      malformed("needs a dtype, a shape and two data_offsets");
    entries.push_back(std::exchange(entry_, {}));
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ != 2 || (field_ != shape && field_ != offsets)) other_value();
    return descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) entry_.name.swap(text);
    if (depth_ != 2) return true;
    if (in_metadata()) {
      field_ = note;
      wanted_note_ = wanted_.contains(text) ? &wanted_.at(text) : nullptr;
      return true;
    }
    field_ = static_cast<Field>(std::ranges::find(field_names, text) - field_names.begin());
    if (field_ != unknown && std::exchange(seen_[field_], true)) malformed("repeats " + text);
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && field_ == note) {
      if (wanted_note_ != nullptr) *wanted_note_ = std::move(text);
      return true;
    }
    if (depth_ != 2 || field_ != dtype) return other_value();
    const auto* found = std::find(type_names.begin(), type_names.end(), text);
    const ForeignType* foreign = find_foreign_type(&ForeignType::safetensors_name, text);
    if (found == type_names.end() && foreign == nullptr)
      source_.refuse("has dtype ", excerpt(text), " in ", excerpt(entry_.name),
                     ", which Spool lacks");
    entry_.encoding.foreign = foreign;
    entry_.encoding.dtype =
        foreign != nullptr ? foreign->widened : static_cast<DType>(found - type_names.begin());
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ == 3 && field_ == shape) {
      source_.append_size(entry_.encoding.shape, value);
    } else if (depth_ == 3 && field_ == offsets && offset_count_ < 2) {
      entry_.offsets[offset_count_++] = value;
    } else {
      other_value();
    }
    return true;
  }

  bool null() override { return (depth_ == 1 && in_metadata()) || other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return other_value();
  }
  bool binary(json::binary_t& /*bytes*/) override { return other_value(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    source_.refuse("has a damaged header: it is not valid JSON at byte ", position);
  }

  std::deque<Entry> entries;

 private:
  enum Field : std::uint8_t { dtype, shape, offsets, unknown, note };
  static constexpr std::array<std::string_view, 3> field_names{"dtype", "shape", "data_offsets"};

  bool in_metadata() const { return entry_.name == metadata_key; }

  [[noreturn]] void malformed(std::string_view problem) const {
    source_.refuse("has a damaged header: ", excerpt(entry_.name), ' ', problem);
  }

  bool descend() {
    if (++depth_ > 64) malformed("is nested too deeply");
    return true;
  }

  /// A value that has no meaning here. It may stand only in a field that the format does not know.
  bool other_value() const {
    if (depth_ < 2) malformed("is not an object");
    if (field_ == note) malformed("has a value that is not a string");
    if (field_ != unknown) malformed("has a bad " + std::string(field_names.at(field_)));
    return true;
  }

  const Source& source_;
  Metadata& wanted_;
  std::string* wanted_note_ = nullptr;
  int depth_ = 0;
  Entry entry_;
  Field field_ = unknown;
  std::array<bool, 3> seen_{};
  std::size_t offset_count_ = 0;
};

/// Sorts the entries into the order of their data, which must fill `data_bytes` exactly.
void arrange(const Source& source, std::deque<Entry>& entries, std::uint64_t data_bytes) {
  std::ranges::sort(entries, {}, &Entry::offsets);
  std::uint64_t position = 0;
  for (const auto& [name, encoding, offsets] : entries) {
    const auto [begin, end] = offsets;
    if (begin != position)
      source.refuse("is inconsistent: ", excerpt(name),
                    begin < position ? " overlaps another tensor" : " follows a gap");
    if (end < begin || static_cast<double>(end - begin) != encoding.bytes())
      source.refuse("is inconsistent: ", excerpt(name), " is ", encoding.dtype, " of shape ",
                    encoding.shape, ", and has bytes ", begin, " to ", end);
    position = end;
  }
  if (position != data_bytes)
    source.refuse(position > data_bytes ? "is truncated" : "has more data than it lists",
                  ": its tensors take ", position, " bytes, and it has ", data_bytes);
}

Tensor read_named(Source& source, const Entry& entry) {
  try {
    return source.read_tensor(entry.encoding);
  } catch (const Error& error) {
    throw Error(error.what() + (", in " + excerpt(entry.name)));
  }
}

}  // namespace

bool is_utf8(const std::string& text) {
  try {
    std::ignore = json(text).dump();
    return true;
  } catch (const json::type_error&) {
    return false;
  }
}

TensorMap read_safetensors(PlainFile& file, Metadata& wanted, const Selection& selection) {
  check_format(file, Format::safetensors);
  HeaderReader reader(file, wanted);
  std::uint64_t data_start = 8;
  {
    const std::string header = file.read_header(8);
    json::sax_parse(header, &reader);
    data_start += header.size();
    arrange(file, reader.entries, static_cast<std::uint64_t>(file.capacity()) - data_start);
  }
  TensorMap tensors;
  for (; !reader.entries.empty(); reader.entries.pop_front()) {
    const Entry& entry = reader.entries.front();
    if (selection && !selection->contains(entry.name)) continue;
    if (selection) file.seek(data_start + entry.offsets[0]);
    if (!tensors.emplace(entry.name, read_named(file, entry)).second)
      file.refuse("has two tensors named ", excerpt(entry.name));
  }
  return tensors;
}

void write_safetensors(const FileName& file, const TensorMap& tensors, const Metadata& metadata) {
  check_savable(file, tensors);
  // Wide elements go first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> order(tensors.begin(), tensors.end());
  std::stable_sort(order.begin(), order.end(), [](const auto& a, const auto& b) {
    return element_size(a.second.dtype()) > element_size(b.second.dtype());
  });

  json listing = json::object();
  if (!metadata.empty()) listing[std::string(metadata_key)] = metadata;
  std::uint64_t position = 0;
  for (const auto& [name, tensor] : order) {
    if (name == metadata_key) file.refuse("cannot hold a tensor named ", metadata_key);
    if (tensor.dtype() == complex128)
      file.refuse("cannot hold ", excerpt(name), ": safetensors lacks complex128; use .npz");
    const std::uint64_t begin = position;
    position += tensor.numel() * element_size(tensor.dtype());
    listing[name] = {{"dtype", type_names.at(static_cast<std::size_t>(tensor.dtype()))},
                     {"shape", std::vector<std::int64_t>(tensor.shape())},
                     {"data_offsets", {begin, position}}};
  }
  std::string header = listing.dump();
  const std::uint64_t length = (header.size() + 7) / 8 * 8;
  if (length > max_header_bytes) file.refuse("would have a header of more than 100 MB");
  header.resize(length, ' ');

  Replacement out(file);
  out.append({reinterpret_cast<const char*>(&length), sizeof length});
  out.append(header);
  for (const auto& named : order) out.append(HostBytes(named.second).view());
  out.commit();
}

}  // namespace spool::detail
