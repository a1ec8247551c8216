#pragma once

#include "io/source.hpp"

#include <spool/tensor_map.hpp>

#include <set>
#include <vector>

// Each reader refuses a source of any other format, and says what it is.

namespace spool::detail {

enum class Format : std::uint8_t {
  cut_short,
  gzip,
  idx,
  lfs_pointer,
  npy,
  pickle,
  safetensors,
  web_page,
  zip,
  unknown,
};

inline constexpr std::string_view npy_magic = "\x93NUMPY";
/// A zip archive of no entries is this and 18 zeros.
inline constexpr std::string_view zip_end_magic = "PK\5\6";

inline constexpr std::string_view pickle_refusal =
    "is a pickle, as PyTorch's .pt and .bin files are, and reading one would mean running its "
    "code; save it from Python as safetensors";

/// Judges by the first bytes. Some could begin either IDX or safetensors; then `wanted` decides.
Format format_of(Source& source, Format wanted);
/// Throws unless the source has the `wanted` format.
void check_format(Source& source, Format wanted);

Tensor read_idx(Source& source);

/// Refuses a .npy file that may well be whole, but whose elements are of no type that Spool reads.
struct UnreadableElements : Error {
  using Error::Error;
};

Tensor read_npy(Source& source);
/// All of a .npy file but its elements. Refuses a dtype that NumPy lacks.
std::string npy_header(const FileName& file, const Tensor& tensor);

/// The names of the tensors to read; all if there is no set.
using Selection = std::optional<std::set<std::string>>;

/// Logs and leaves out the entries that hold no numbers, unless they are selected.
TensorMap read_npz(PlainFile& file, const Selection& selection = {});
void write_npz(const FileName& file, const TensorMap& tensors);
/// The names of an archive's `count` entries, byte for byte, in the order of its directory. No
/// checksum covers a name, but it is stored twice, and this refuses an archive whose copies differ.
/// libzip compares them only along with fields in which NumPy's archives rightly differ.
std::vector<std::string> checked_zip_names(PlainFile& file, std::uint64_t count);

using Metadata = std::map<std::string, std::string>;
/// Fills in the values of those keys of `wanted` that the file's metadata has.
TensorMap read_safetensors(PlainFile& file, Metadata& wanted, const Selection& selection = {});
void write_safetensors(const FileName& file, const TensorMap& tensors, const Metadata& metadata);

/// Reads sharded safetensors by their folder.
TensorMap read_shard_folder(const FileName& folder, const Selection& selection);
/// The same by their index, which is JSON.
TensorMap read_shards(PlainFile& index, const Selection& selection);

bool is_utf8(const std::string& text);
/// Refuses to save an undefined tensor, or a name that is not UTF-8.
void check_savable(const FileName& file, const TensorMap& tensors);

}  // namespace spool::detail
