// NumPy's .npz: a zip archive with a .npy file for each tensor.
#include "core/log.hpp"
#include "io/formats.hpp"
#include "io/replacement.hpp"

#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>

namespace spool::detail {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive open_archive(const FileName& file, const char* path, int flags, std::string_view failure) {
  int code = 0;
  Archive archive(zip_open(path, flags, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  file.refuse(failure, " (", cause, ")");
}

FileName entry_of(const FileName& archive, std::string_view name) {
  return {archive.op, archive.path + ", in " + excerpt(name) + ','};
}

class Entry final : public Source {
 public:
  Entry(const FileName& file, zip_t* archive, const zip_stat_t& status)
      : Source(entry_of(file, status.name)),
        status_(status),
        stream_(zip_fopen_index(archive, status.index, 0), zip_fclose) {
    if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE)
      refuse("is compressed by zip method ", status.comp_method, ", and not by deflate");
    if (!stream_) refuse("cannot be read (", zip_strerror(archive), ")");
  }

  double capacity() const override {
    const double ratio = status_.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    return std::min(static_cast<double>(status_.size),
                    static_cast<double>(status_.comp_size) * ratio);
  }

 private:
  std::size_t read_some(void* out, std::size_t bytes) override {
    std::size_t total = 0;
    while (total < bytes) {
      // libzip hands each request to zlib, which counts in 32 bits.
      const zip_int64_t count = zip_fread(stream_.get(), static_cast<char*>(out) + total,
                                          std::min<std::size_t>(bytes - total, 1 << 30));
      if (count < 0) refuse("is damaged (", zip_file_strerror(stream_.get()), ")");
      if (count == 0) break;
      total += static_cast<std::size_t>(count);
    }
    return total;
  }

  zip_stat_t status_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream_;
};

zip_buffer_fragment_t fragment(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

void write_archive(const FileName& file, const char* path, const TensorMap& tensors) {
  // libzip reads every entry's bytes only as it closes the archive.
  std::deque<std::pair<std::string, HostBytes>> contents;
  Archive archive = open_archive(file, path, ZIP_CREATE | ZIP_TRUNCATE, "cannot be written");
  const auto check = [&](bool succeeded) {
    if (!succeeded) file.refuse("cannot be written: ", zip_strerror(archive.get()));
  };
  for (const auto& [name, tensor] : tensors) {
    // Asked for a tensor "x.npy", NumPy would give the entry of that name, so "x" does without.
    const bool would_shadow = tensors.contains(name + ".npy");
    if (would_shadow && (name.empty() || name.ends_with(".npy") || name.ends_with('/')))
      file.refuse("cannot hold both ", excerpt(name), " and ", excerpt(name + ".npy"));
    const std::string entry_name = would_shadow ? name : name + ".npy";
    if (name.find('\0') != std::string::npos || entry_name.size() > 0xFFFF)
      file.refuse("cannot hold the name ", excerpt(name), ", which is too long or has a zero byte");
    const auto& [header, data] =
        contents.emplace_back(npy_header(entry_of(file, name), tensor), tensor);
    const std::array fragments{fragment(header), fragment(data.view())};
    zip_source_t* source =
        zip_source_buffer_fragment(archive.get(), fragments.data(), tensor.numel() == 0 ? 1 : 2, 0);
    check(source != nullptr);
    const zip_int64_t index =
        zip_file_add(archive.get(), entry_name.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    // libzip takes a name that is not UTF-8 for code page 437, and would read back another.
    const char* stored_name = zip_get_name(archive.get(), index, 0);
    check(stored_name != nullptr);
    if (stored_name != entry_name)
      file.refuse("cannot hold the name ", excerpt(name), ", which is not printable UTF-8");
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
}

/// The entry's tensor, or an undefined one if it is whole and holds no numbers.
Tensor read_if_numbers(Entry& entry) {
  std::string cause;
  try {
    if (entry.start().starts_with(npy_magic)) return read_npy(entry);
    cause = std::string(entry.op) + ": " + entry.path + " is not a .npy file";
  } catch (const UnreadableElements& error) {
    cause = error.what();
  }
  entry.drain();  // A flipped bit must not pass for another kind of content.
  log_event(LogLevel::warning, cause, "; it is left out");
  return {};
}

}  // namespace

TensorMap read_npz(PlainFile& file, const Selection& selection) {
  check_format(file, Format::zip);
  const Archive archive =
      open_archive(file, file.path.c_str(), ZIP_RDONLY, "is a truncated or damaged zip archive");
  const std::vector<std::string> stored_names =
      checked_zip_names(file, static_cast<std::uint64_t>(zip_get_num_entries(archive.get(), 0)));
  const auto any_ends_in = [&](std::string_view ending) {
    return std::any_of(stored_names.begin(), stored_names.end(),
                       [&](const std::string& name) { return name.ends_with(ending); });
  };
  if (any_ends_in("/data.pkl") && !any_ends_in(".npy")) file.refuse(pickle_refusal);

  TensorMap tensors;
  double packed_bytes = 0;
  std::string first_left_out;
  for (std::size_t i = 0; i < stored_names.size(); ++i) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), i, 0, &status) != 0)
      file.refuse("is damaged (", zip_strerror(archive.get()), ")");
    // Entries that shared their bytes could unpack to any size.
    packed_bytes += static_cast<double>(status.comp_size);
    if (packed_bytes > file.capacity())
      file.refuse("is damaged: its entries claim more bytes than it has");
    // libzip takes a name with a control character for code page 437, and so changes it.
    std::string name = is_utf8(stored_names[i]) ? stored_names[i] : status.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    if (selection && !selection->contains(name)) continue;
    Entry entry(file, archive.get(), status);
    const Tensor tensor = selection ? read_npy(entry) : read_if_numbers(entry);
    if (!tensor.defined()) {
      if (first_left_out.empty()) first_left_out = name;
    } else if (!tensors.emplace(name, tensor).second) {
      file.refuse("has two tensors named ", excerpt(name));
    }
  }
  if (tensors.empty() && !first_left_out.empty() && !any_ends_in(".npy"))
    file.refuse("is not a .npz file: it has ", excerpt(first_left_out), " and no arrays");
  return tensors;
}

void write_npz(const FileName& file, const TensorMap& tensors) {
  check_savable(file, tensors);
  Replacement out(file);
  if (tensors.empty()) {
    out.append(std::string(zip_end_magic).append(18, '\0'));  // libzip writes no empty archive.
  } else {
    write_archive(file, out.draft_path().c_str(), tensors);
  }
  out.commit();
}

}  // namespace spool::detail
