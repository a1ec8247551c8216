// Tells the formats apart, and picks a reader or a writer.
#include "io/formats.hpp"
#include "io/replacement.hpp"

#include <spool/io.hpp>

#include <filesystem>

namespace spool {
namespace detail {

Format format_of(Source& source, Format wanted) {
  using namespace std::string_view_literals;
  const std::string_view start = source.start();
  const bool could_be_idx = start.size() >= 4 && start.starts_with("\0\0"sv) && start[2] >= 0x08 &&
                            start[2] <= 0x0E && start[2] != 0x0A;
  if (could_be_idx && wanted == Format::idx) return Format::idx;
  if (start.starts_with(npy_magic)) return Format::npy;
  // Before the rest, as its header's length can be any bytes at all.
  if (start.size() > 8 && start[8] == '{') return Format::safetensors;
  if (could_be_idx) return Format::idx;
  if (start.starts_with("PK\3\4") || start.starts_with(zip_end_magic)) return Format::zip;
  if (start.size() <= 8) return Format::cut_short;
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return Format::pickle;
  if (start.starts_with("\x1F\x8B")) return Format::gzip;
  if (start.starts_with("version https://git-lfs")) return Format::lfs_pointer;
  if (start.starts_with("<!") || start.starts_with("<html")) return Format::web_page;
  return Format::unknown;
}

void check_format(Source& source, Format wanted) {
  const Format found = format_of(source, wanted);
  if (found == wanted) return;
  constexpr std::string_view none = "not a safetensors, .npz, .npy or IDX file";
  switch (found) {
    case Format::cut_short:
      source.refuse("is truncated: it has only ", source.start().size(), " bytes");
    case Format::gzip: source.refuse("is gzipped; unpack it first");
    case Format::idx: source.refuse("is an IDX file of one tensor, which load_tensor reads");
    case Format::npy: source.refuse("is a .npy file of one tensor, which load_tensor reads");
    case Format::safetensors: source.refuse("is a safetensors file, which load reads");
    case Format::zip:
      if (source.start().find("/data.pkl") != std::string_view::npos) source.refuse(pickle_refusal);
      source.refuse("is a zip archive; load reads it if it is a .npz file");
    case Format::pickle: source.refuse(pickle_refusal);
    case Format::lfs_pointer:
      source.refuse("is a Git LFS pointer, not the file itself; run \"git lfs pull\"");
    case Format::web_page: source.refuse("is a web page, ", none, "; download it again");
    case Format::unknown: break;
  }
  source.refuse("is ", none);
}

void check_savable(const FileName& file, const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) file.refuse("cannot hold ", excerpt(name), ", which is undefined");
    if (!is_utf8(name)) file.refuse("cannot hold the name ", excerpt(name), ", which is not UTF-8");
  }
}

}  // namespace detail

using namespace detail;

namespace {

TensorMap read_several(const FileName& name, const Selection& selection) {
  name.check_path();
  if (std::error_code unknown; std::filesystem::is_directory(name.path, unknown))
    return read_shard_folder(name, selection);
  PlainFile file(name);
  // Both other formats have a zero among their first bytes.
  if (name.path.ends_with(".json") &&
      file.start().substr(0, 8).find('\0') == std::string_view::npos)
    return read_shards(file, selection);
  if (format_of(file, Format::safetensors) == Format::zip) return read_npz(file, selection);
  Metadata none;
  return read_safetensors(file, none, selection);
}

}  // namespace

TensorMap load(const std::string& path) { return read_several({"load", path}, {}); }

TensorMap load_only(const std::string& path, const std::vector<std::string>& names) {
  const FileName file{"load_only", path};
  TensorMap tensors = read_several(file, std::set(names.begin(), names.end()));
  for (const std::string& name : names) {
    if (!tensors.contains(name)) file.refuse("has no tensor named ", excerpt(name));
  }
  return tensors;
}

void save(const std::string& path, const TensorMap& tensors) {
  const FileName file{"save", path};
  file.check_path();
  if (path.ends_with(".npz")) return write_npz(file, tensors);
  if (!path.ends_with(".safetensors"))
    file.refuse("names no format for several tensors; end it in .safetensors or .npz");
  write_safetensors(file, tensors, {});
}

Tensor load_tensor(const std::string& path) {
  UnpackedFile file({"load_tensor", path});
  return format_of(file, Format::idx) == Format::idx ? read_idx(file) : read_npy(file);
}

void save_tensor(const std::string& path, const Tensor& tensor) {
  const FileName file{"save_tensor", path};
  file.check_path();
  if (!path.ends_with(".npy")) file.refuse("names no format for one tensor; end it in .npy");
  if (!tensor.defined()) file.refuse("cannot hold an undefined tensor");
  Replacement out(file);
  out.append(npy_header(file, tensor));
  out.append(HostBytes(tensor).view());
  out.commit();
}

}  // namespace spool
