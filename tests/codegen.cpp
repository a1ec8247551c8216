// Checks the generated CUDA kernels with no GPU: NVRTC compiles them, and the host runs them.
#include "catch.hpp"
#include "support/host_gpu.hpp"
#include "support/op_table.hpp"

#include "backend/cuda/blas.hpp"
#include "backend/cuda/codegen.hpp"
#include "backend/cuda/compiler.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <set>

using namespace testing;
using detail::Launch;
using detail::gpu::KernelCall;

namespace {

/// Stands in for CUDA. Blocks have one thread each and run in turn, so barriers have nothing to do.
constexpr const char* host_runtime = R"(
#include <math.h>
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
struct { unsigned x; } static threadIdx{0}, blockDim{1}, blockIdx, gridDim{3};
static void __syncthreads() {}
static void __threadfence() {}
static unsigned atomicInc(unsigned* at, unsigned most) { unsigned old = *at; *at = old >= most ? 0 : old + 1; return old; }
)";

/// Runs `work` on the stand-in GPU, with `map` called before, or in place of, each elementwise
/// kernel.
void with_map(const std::function<void(const Launch&)>& map, const std::function<void()>& work) {
  const Device previous = std::exchange(device, host_gpu());
  host_gpu_map = map;
  const std::shared_ptr<void> restore(nullptr, [&](void* /*nothing*/) {
    host_gpu_map = {};
    device = previous;
  });
  work();
}

/// The source of a launch's kernel. Every third has 64-bit indices, which small tensors never ask
/// for.
std::string source_of(const Launch& launch) {
  detail::gpu::Variant variant = KernelCall(launch).variant;
  variant.wide_index = (launch.kernel.program.code.size() + variant.rank) % 3 == 0;
  return detail::gpu::generate_source(launch.kernel.program, variant);
}

std::set<std::string> sources_of(const std::function<void()>& work) {
  std::set<std::string> sources;
  with_map(
      [&](const Launch& launch) {
        sources.insert(source_of(launch));
        detail::cpu_backend().map(launch);
      },
      work);
  return sources;
}

/// Runs `work` once to learn its kernels, builds them for the host, and runs it again on those.
void run_on_generated_kernels(const std::function<void()>& work) {
  const std::set<std::string> sources = sources_of(work);
  const std::string divider = "namespace p =";
  std::string all = host_runtime + sources.begin()->substr(0, sources.begin()->find(divider));
  std::map<std::string, std::string> names;
  for (const std::string& source : sources) {
    const std::string name = names[source] = "run" + std::to_string(names.size());
    std::string own = source.substr(source.find(divider));
    own.erase(own.find("extern \"C\""), 10);
    all.append("namespace of_")
        .append(name)
        .append(" {")
        .append(own)
        .append("extern \"C\" void ")
        .append(name);
    all.append(
        "(const Arguments* args) { for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) "
        "spool_kernel(*args); } }\n");
  }
  const TemporaryFolder folder;
  const std::string command = SPOOL_HOST_COMPILER
                              " -std=c++20 -w -shared -fPIC -ffp-contract=off -o " +
                              folder / "kernels.so " + folder.write("kernels.cpp", all);
  REQUIRE(std::system(command.c_str()) == 0);
  void* library = dlopen((folder / "kernels.so").c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);

  unsigned ticket = 0;
  with_map(
      [&](const Launch& launch) {
        KernelCall call(launch);
        unsigned fault = 0;
        std::vector<double> partials(3 * call.sums);
        call.words[KernelCall::fault] = reinterpret_cast<std::uintptr_t>(&fault);
        call.words[KernelCall::ticket] = reinterpret_cast<std::uintptr_t>(&ticket);
        call.words[KernelCall::partials] = reinterpret_cast<std::uintptr_t>(partials.data());
        for (std::size_t i = 0; i < launch.operands.size(); ++i) {
          const int pack =
              std::min(16, call.variant.width * element_size(launch.operands[i]->dtype));
          if (call.variant.width > 1 && !detail::has(call.variant.repeated, i))
            REQUIRE(call.words[KernelCall::header_size + i] % pack == 0);
        }
        reinterpret_cast<void (*)(const void*)>(
            dlsym(library, names.at(source_of(launch)).c_str()))(call.words.data());
        if (fault != 0) detail::throw_fault(launch.kernel.name, fault);
      },
      work);
  CHECK(ticket == 0);
}

/// Each op forward and backward in one dtype of each kind, a different one from op to op.
void run_every_op() {
  std::size_t turn = 0;
  for (const OpRow& row : op_table()) {
    const ops::Entry& entry = *ops::find(row.name);
    for (const DTypeSet kind :
         {dtypes::integer | DTypeSet{boolean}, dtypes::floating, dtypes::complex}) {
      std::vector<DType> choices;
      std::copy_if(entry.dtypes.begin(), entry.dtypes.end(), std::back_inserter(choices),
                   [&](DType dtype) { return kind.contains(dtype); });
      if (choices.empty()) continue;
      const DType dtype = choices[++turn % choices.size()];
      const Tensors inputs = samples(row, dtype, device);
      inputs.back().requires_grad_(entry.has_gradient && is_floating_point(dtype));
      const Tensor out = ops::call(row.name, inputs);
      CHECK(oracle_mismatch(row, inputs, out) == no_problem);
      if (out.requires_grad()) out.backward(out.detach());
    }
  }
}

void run_layouts_and_sums() {
  manual_seed(0);
  const auto formula = [](auto x, auto y) { return where(x < y, x * 0.25, y + 3); };
  for (const Shape& other : {Shape{6, 16}, Shape{16}, Shape{6, 1}, Shape{}, Shape{2, 1, 16}}) {
    const Tensor x = randn({6, 16});
    const Tensor y = randn(other);
    for (const Layout layout : every_layout)
      CHECK_SAME_BITS(fuse(formula)(laid_out(x.to(device), layout), y.to(device)), formula(x, y));
  }
  const auto loss = value_and_grad([&](auto x, auto y) { return mean(formula(x, y)); });
  const Tensor x = randn({1003});
  const ValueAndGrad expected = loss(x, tensor(0.5));
  const ValueAndGrad actual = loss(x.to(device), make(0.5, float32));
  CHECK_CLOSE(actual.value, expected.value, 1e-6);
  for (const int i : {0, 1}) CHECK_CLOSE(actual.grads[i], expected.grads[i], 1e-6);
  CHECK_CLOSE(fuse([](auto v) { return sum(v > 0); })(x.to(device)), (x > 0).sum());
  CHECK_CLOSE(fuse([](auto v) { return mean(v); })(full({77}, 3, on(bfloat16))), Values{3});
  CHECK_FAILS(make({1}, int16) % 0, "division by zero");
  CHECK_FAILS(maximum(make({1}, int8), 200), "out of range");
}

}  // namespace

TEST_CASE("generated kernels match the scalar oracle when the host runs them") {
  run_on_generated_kernels([] {
    run_every_op();
    run_layouts_and_sums();
  });
}

TEST_CASE("NVRTC compiles the kernels of every op") {
  const TemporaryFolder folder;
  setenv("SPOOL_CACHE_DIR", (folder / "cache").c_str(), 1);
  for (const auto& work : {run_every_op, run_layouts_and_sums}) {
    for (const std::string& source : sources_of(work))
      CHECK(detail::gpu::cubin_of("test", source, 90).starts_with("\177ELF"));
  }
  CHECK_FAILS(detail::gpu::cubin_of("broken", "not CUDA", 90), "broken", "NVRTC");
}

TEST_CASE("cuBLAS is found when it is first needed") {
  const std::string status =
      detail::gpu::BlasLibrary().cublasGetStatusString(CUBLAS_STATUS_SUCCESS);
  CHECK(status.find("success") != std::string::npos);
}

TEST_CASE("a kernel's source has no includes, sizes or scalar values") {
  const auto run = [](std::int64_t size, double factor) {
    return sources_of(
        [&] { fuse([&](auto x) { return sum(x * factor); })(ones({size}, on(float32)) * factor); });
  };
  CHECK(run(8, 0.5) == run(1001, 7.25));
  for (const std::string& source : run(8, 1)) CHECK(source.find("#include") == std::string::npos);
}

TEST_CASE("the disk cache is used, and a damaged or unwritable one costs only a recompile") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const std::string source = *sources_of([] { ones({4}, on(float32)); }).begin();
  const auto compile = [&] { return detail::gpu::cubin_of("test", source, 80); };
  setenv("SPOOL_CACHE_DIR", (folder / "").c_str(), 1);
  const std::string cubin = compile();
  const fs::path file = fs::directory_iterator(folder / "")->path();
  const std::string whole = read_file(file);

  const auto long_ago = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, long_ago);
  CHECK(compile() == cubin);
  CHECK((fs::last_write_time(file) == long_ago));

  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 9),
                                     whole.substr(0, whole.size() - 1) + "?"}) {
    folder.write(file.filename(), damaged);
    CHECK(compile() == cubin);
    CHECK(read_file(file) == whole);
  }
  setenv("SPOOL_CACHE_DIR", (file / "below a file").c_str(), 1);
  CHECK(compile() == cubin);
}
