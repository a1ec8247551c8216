#include "backend/cuda/codegen.hpp"

#include "core/late_library.hpp"
#include "core/log.hpp"

#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <vector>

namespace spool::detail::gpu {
namespace {

namespace fs = std::filesystem;

struct Nvrtc : LateLibrary {
  Nvrtc() : LateLibrary("libnvrtc", CUDART_VERSION / 1000) {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = std::to_string(major) + '.' + std::to_string(minor);
    int count = 0;
    nvrtcGetNumSupportedArchs(&count);
    architectures.resize(count);
    nvrtcGetSupportedArchs(architectures.data());
    // NVRTC has no RUNPATH, so by itself it finds its other half only in the system's folders.
    if (Dl_info own{}; dladdr(reinterpret_cast<void*>(nvrtcVersion), &own) != 0) {
      const fs::path folder = fs::path(own.dli_fname).parent_path();
      dlopen((folder / ("libnvrtc-builtins.so." + version)).c_str(), RTLD_NOW);
    }
  }

  SPOOL_LATE(nvrtcCompileProgram);
  SPOOL_LATE(nvrtcCreateProgram);
  SPOOL_LATE(nvrtcDestroyProgram);
  SPOOL_LATE(nvrtcGetCUBIN);
  SPOOL_LATE(nvrtcGetCUBINSize);
  SPOOL_LATE(nvrtcGetErrorString);
  SPOOL_LATE(nvrtcGetNumSupportedArchs);
  SPOOL_LATE(nvrtcGetPTX);
  SPOOL_LATE(nvrtcGetPTXSize);
  SPOOL_LATE(nvrtcGetProgramLog);
  SPOOL_LATE(nvrtcGetProgramLogSize);
  SPOOL_LATE(nvrtcGetSupportedArchs);
  SPOOL_LATE(nvrtcVersion);
  std::string version;
  std::vector<int> architectures;  ///< In rising order.
};

const Nvrtc& nvrtc() {
  static const auto* const library = new Nvrtc;
  return *library;
}

/// NVRTC's name for the GPU, or else for the latest PTX that the driver can compile for it.
std::string target_for(std::string_view op, int architecture) {
  const std::vector<int>& known = nvrtc().architectures;
  const auto later = std::upper_bound(known.begin(), known.end(), architecture);
  if (later == known.begin())
    fail(op, "NVRTC ", nvrtc().version, " compiles for no GPU as old as sm_", architecture);
  return (later[-1] == architecture ? "sm_" : "compute_") + std::to_string(later[-1]);
}

std::string compile(std::string_view op, const std::string& source,
                    const std::array<const char*, 4>& options, bool wants_cubin) {
  const auto check = [&](nvrtcResult status) {
    if (status != NVRTC_SUCCESS) fail(op, "NVRTC failed: ", nvrtc().nvrtcGetErrorString(status));
  };
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, nvrtc().nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  if (nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    fail(op, "NVRTC could not compile the kernel: ",
         fetch(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog).c_str());
  }
  return wants_cubin ? fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN)
                     : fetch(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX);
}

/// Empty if there is nowhere to keep kernels.
fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("SPOOL_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "spool"),
        std::pair("HOME", ".cache/spool")}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != 0)
      return fs::path(value) / below;
  }
  return {};
}

std::string checksum(std::string_view bytes) {
  return std::to_string((1ULL << 32) + crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()),
                                               bytes.size()));  // Always ten digits.
}

// A cache file is the whole key, the code's checksum, then the code.
std::optional<std::string> read_cached(const fs::path& path, const std::string& key) {
  std::ostringstream buffer;
  buffer << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string content = buffer.str();
  const std::size_t header = key.size() + checksum("").size();
  if (content.size() <= header) return std::nullopt;
  std::string code = content.substr(header);
  return content.starts_with(key + checksum(code)) ? std::optional(std::move(code)) : std::nullopt;
}

void write_cached(const fs::path& path, const std::string& key, const std::string& code) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = path.string() + '.' + std::to_string(gettid());
  std::ofstream file(draft, std::ios::binary);
  file << key << checksum(code) << code;
  file.close();
  if (file) fs::rename(draft, path, error);
  if (file && !error) return;
  log_event(LogLevel::warning, "cannot write the kernel cache file ", path);
  fs::remove(draft, error);
}

}  // namespace

std::string device_code_of(std::string_view op, const std::string& source, int architecture) {
  const std::string target = target_for(op, architecture);
  const std::string target_option = "--gpu-architecture=" + target;
  // With no contraction a fused kernel rounds as its ops do one by one.
  const std::array options{target_option.c_str(), "--std=c++20", "--fmad=false", "--minimal"};
  std::string key = "NVRTC " + nvrtc().version;
  for (const char* option : options) key.append(" ").append(option);
  key += '\n' + source;

  const fs::path folder = cache_folder();
  const fs::path path = folder / (std::to_string(std::hash<std::string>()(key)) + ".kernel");
  if (auto cached = folder.empty() ? std::nullopt : read_cached(path, key))
    return *std::move(cached);

  const auto start = std::chrono::steady_clock::now();
  std::string code = compile(op, source, options, target.starts_with("sm_"));
  log_event(LogLevel::info, "compiled a kernel of ", op, " for ", target, " in ",
            (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1), " ms");
  if (!folder.empty()) write_cached(path, key, code);
  return code;
}

}  // namespace spool::detail::gpu
