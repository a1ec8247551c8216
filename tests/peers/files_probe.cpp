// A C interface to the file and DLPack functions, which files.py calls through ctypes.
#include <spool/dlpack.hpp>
#include <spool/spool.hpp>

#include <string_view>

namespace {

bool holds_one(std::string_view path) { return path.ends_with(".npy") || path.ends_with(".idx"); }

}  // namespace

extern "C" {

/// Loads the whole file, and exports its tensor "x".
DLManagedTensor* probe_load(const char* path) {
  return spool::to_dlpack(holds_one(path) ? spool::load_tensor(path) : spool::load(path).at("x"));
}

/// Imports a tensor, and saves it as "x".
void probe_save(const char* path, DLManagedTensor* managed) {
  const spool::Tensor x = spool::from_dlpack(managed);
  holds_one(path) ? spool::save_tensor(path, x) : spool::save(path, {{"x", x}});
}

/// Imports a tensor, and exports it again.
DLManagedTensor* probe_relay(DLManagedTensor* managed) {
  return spool::to_dlpack(spool::from_dlpack(managed));
}
}
