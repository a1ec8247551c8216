#pragma once

#include "io/source.hpp"

#include <spool/tensor_map.hpp>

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

/// Judges by the first bytes. Some could begin either IDX or safetensors; then `wanted` decides.
Format format_of(Source& source, Format wanted);
/// Throws unless the source has the `wanted` format.
void check_format(Source& source, Format wanted);

Tensor read_idx(Source& source);

Tensor read_npy(Source& source);
/// All of a .npy file but its elements. Refuses a dtype that NumPy lacks.
std::string npy_header(const FileName& file, const Tensor& tensor);

TensorMap read_npz(PlainFile& file);
void write_npz(const FileName& file, const TensorMap& tensors);

using Metadata = std::map<std::string, std::string>;
/// Fills in the values of those keys of `wanted` that the file's metadata has.
TensorMap read_safetensors(PlainFile& file, Metadata& wanted);
void write_safetensors(const FileName& file, const TensorMap& tensors, const Metadata& metadata);

/// Refuses to save an undefined tensor.
void check_defined(const FileName& file, const TensorMap& tensors);

}  // namespace spool::detail
