#pragma once

#include <spool/tensor_map.hpp>

#include <string>
#include <vector>

namespace spool {

/// Reads a safetensors or .npz file, whatever its name, into contiguous CPU tensors. It leaves
/// out, and logs, the members of a .npz file that are not arrays of numbers. For sharded
/// safetensors, `path` is their index, whose name ends in ".json", or their folder.
SPOOL_API TensorMap load(const std::string& path);
/// As `load`, but reads only the tensors `names`, and says why if one of them cannot be had.
SPOOL_API TensorMap load_only(const std::string& path, const std::vector<std::string>& names);
/// Writes the format that `path` ends in: ".safetensors" or ".npz". The tensors may be views, and
/// on any device. If it fails or is killed, a file that was at `path` stays whole.
SPOOL_API void save(const std::string& path, const TensorMap& tensors);

/// Reads a .npy or IDX file, gzipped or not, into a contiguous CPU tensor.
SPOOL_API Tensor load_tensor(const std::string& path);
/// Writes one tensor to a path that ends in ".npy", as safely as `save` does.
SPOOL_API void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace spool
