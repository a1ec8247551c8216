// NVRTC: the real one, but it stops at PTX, and gives that where a cubin is asked for.
#include "runtime/api.hpp"
#include "runtime/image.hpp"

#include <nvrtc.h>

#include <cstring>
#include <set>
#include <vector>

using namespace emulator;

#define REAL(name) reinterpret_cast<decltype(&name)>(real_function("libnvrtc.so", #name))

namespace {

/// The programs that were compiled for a real architecture. Only they have a cubin.
auto& with_cubin = *new std::set<nvrtcProgram>;

bool has_cubin(nvrtcProgram program) {
  const std::lock_guard lock(api_mutex());
  return with_cubin.contains(program);
}

}  // namespace

extern "C" {

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char* const* given) {
  std::vector<std::string> options(given, given + option_count);
  std::vector<const char*> pointers;
  bool wants_cubin = false;
  for (std::string& option : options) {
    if (option.starts_with("--gpu-architecture=sm_") || option.starts_with("-arch=sm_")) {
      // Assembling shows that ptxas takes the code, and doubles the time.
      if (setting("CUDA_EMULATOR_ASSEMBLE", 0) == 0)
        option.replace(option.find("sm_"), 2, "compute");
      wants_cubin = true;
    }
    pointers.push_back(option.c_str());
  }
  const nvrtcResult result = REAL(nvrtcCompileProgram)(program, option_count, pointers.data());
  const std::lock_guard lock(api_mutex());
  count("NVRTC compilations");
  with_cubin.erase(program);
  if (wants_cubin && result == NVRTC_SUCCESS) with_cubin.insert(program);
  return result;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  if (!has_cubin(program)) return REAL(nvrtcGetCUBINSize)(program, size);
  const nvrtcResult result = nvrtcGetPTXSize(program, size);
  *size += cubin_mark.size();
  return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  if (!has_cubin(program)) return REAL(nvrtcGetCUBIN)(program, cubin);
  return nvrtcGetPTX(program, cubin + cubin_mark.copy(cubin, cubin_mark.size()));
}

#define FORWARD(name, parameters, arguments) \
  nvrtcResult name parameters { return REAL(name) arguments; }

FORWARD(nvrtcVersion, (int* major, int* minor), (major, minor))
FORWARD(nvrtcCreateProgram,
        (nvrtcProgram * program, const char* source, const char* name, int headers,
         const char* const* texts, const char* const* names),
        (program, source, name, headers, texts, names))
FORWARD(nvrtcDestroyProgram, (nvrtcProgram * program), (program))
FORWARD(nvrtcGetPTXSize, (nvrtcProgram program, size_t* size), (program, size))
FORWARD(nvrtcGetPTX, (nvrtcProgram program, char* ptx), (program, ptx))
FORWARD(nvrtcGetProgramLogSize, (nvrtcProgram program, size_t* size), (program, size))
FORWARD(nvrtcGetProgramLog, (nvrtcProgram program, char* log), (program, log))
FORWARD(nvrtcAddNameExpression, (nvrtcProgram program, const char* name), (program, name))
FORWARD(nvrtcGetLoweredName, (nvrtcProgram program, const char* name, const char** lowered),
        (program, name, lowered))
FORWARD(nvrtcGetNumSupportedArchs, (int* count), (count))
FORWARD(nvrtcGetSupportedArchs, (int* architectures), (architectures))

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
}
