// NVRTC and the cache of its results. These need the toolkit, and no GPU.
#include "catch.hpp"
#include "support/testing.hpp"

#include "backend/cuda/blas.hpp"
#include "backend/cuda/codegen.hpp"
#include "dispatch/dispatch.hpp"

#include <cstdlib>

using namespace testing;
using detail::gpu::device_code_of;

namespace {

/// Compiles one kernel, with a cache of its own.
struct Compiling {
  Compiling() { setenv("SPOOL_CACHE_DIR", (folder / "").c_str(), 1); }
  std::string compile(int architecture) const {
    return device_code_of("test", source, architecture);
  }

  TemporaryFolder folder;
  std::string source =
      detail::gpu::generate_source(detail::cast_kernel(float32, float64).program, {});
};

}  // namespace

TEST_CASE_METHOD(Compiling, "NVRTC gives a cubin, or PTX for a GPU that it does not know") {
  CHECK(compile(90).starts_with("\177ELF"));
  CHECK(compile(91).find(".target sm_90") != std::string::npos);
  CHECK(compile(990).find(".entry spool_kernel") != std::string::npos);
  CHECK_FAILS(compile(20), "no GPU as old as sm_20");
  CHECK_FAILS(device_code_of("broken", "not CUDA", 90), "broken", "NVRTC");
}

TEST_CASE("cuBLAS is found when it is first needed") {
  const std::string status =
      detail::gpu::BlasLibrary().cublasGetStatusString(CUBLAS_STATUS_SUCCESS);
  CHECK(status.find("success") != std::string::npos);
}

TEST_CASE_METHOD(Compiling, "a damaged or unwritable disk cache costs only a recompile") {
  namespace fs = std::filesystem;
  const std::string cubin = compile(80);
  const fs::path file = fs::directory_iterator(folder / "")->path();
  const std::string whole = read_file(file);

  const auto long_ago = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, long_ago);
  CHECK(compile(80) == cubin);
  CHECK((fs::last_write_time(file) == long_ago));

  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 9),
                                     whole.substr(0, whole.size() - 1) + "?"}) {
    folder.write(file.filename(), damaged);
    CHECK(compile(80) == cubin);
    CHECK(read_file(file) == whole);
  }
  setenv("SPOOL_CACHE_DIR", (file / "below a file").c_str(), 1);
  CHECK(compile(80) == cubin);
}
