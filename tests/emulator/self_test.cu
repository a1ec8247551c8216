// Correct programs must give the right results, and faulty ones must be stopped with the right
// message. Each case runs in a process of its own. An argument picks the one case of that name.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <sys/resource.h>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_transform.cuh>
#ifdef WITH_CUDNN
#include <cudnn.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace {

struct Case {
  std::string name;
  std::string message;  ///< What the emulator must stop with, or nothing.
  void (*run)();
};
std::vector<Case> cases;

#define FAULT(name, message)                                                 \
  void name();                                                               \
  const bool added_##name = (cases.push_back({#name, message, name}), true); \
  void name()
#define WORKS(name) FAULT(name, "")
#define EXPECT(...) \
  ((__VA_ARGS__) ? void() : (std::printf("line %d: %s\n", __LINE__, #__VA_ARGS__), std::exit(1)))
#define OK(...) EXPECT((__VA_ARGS__) == 0)

template <class T>
T* allocate(std::size_t count) {
  T* pointer = nullptr;
  OK(cudaMalloc(&pointer, count * sizeof(T)));
  return pointer;
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* pointer = allocate<T>(values.size());
  OK(cudaMemcpy(pointer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return pointer;
}

template <class T>
std::vector<T> download(const T* pointer, std::size_t count) {
  std::vector<T> values(count);
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(values.data(), pointer, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

template <class T>
std::vector<T> random_values(std::size_t count, int limit = 1000) {
  static std::mt19937 generator;
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<int>(generator() % (2 * limit + 1)) - limit;
  return values;
}

template <class Algorithm>
void with_workspace(Algorithm algorithm) {
  std::size_t bytes = 0;
  OK(algorithm(nullptr, bytes));
  OK(algorithm(allocate<char>(bytes), bytes));
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

cudaStream_t capturing_stream(cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  const cudaStream_t stream = new_stream();
  OK(cudaStreamBeginCapture(stream, mode));
  return stream;
}

cudaGraphExec_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));
  return executable;
}

void follow(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, earlier));
  OK(cudaStreamWaitEvent(later, event));
}

__global__ void __launch_bounds__(256) add(int* values, int term) { values[threadIdx.x] += term; }

// CUB.

constexpr int sizes[] = {1, 33, 5000, 70001};

WORKS(reduce) {
  for (const int n : sizes) {
    const auto values = random_values<double>(n);
    double *in = upload(values), *out = allocate<double>(1);
    with_workspace(
        [&](void* room, auto& bytes) { return cub::DeviceReduce::Sum(room, bytes, in, out, n); });
    EXPECT(download(out, 1)[0] == std::reduce(values.begin(), values.end()));
  }
}

WORKS(scan) {
  for (const int n : sizes) {
    auto values = random_values<int>(n);
    int *in = upload(values), *out = allocate<int>(n);
    with_workspace([&](void* room, auto& bytes) {
      return cub::DeviceScan::InclusiveSum(room, bytes, in, out, n);
    });
    std::partial_sum(values.begin(), values.end(), values.begin());
    EXPECT(download(out, n) == values);
  }
}

WORKS(sort) {
  for (const int n : sizes) {
    const auto keys = random_values<float>(n);
    std::vector<int> order(n);
    std::iota(order.begin(), order.end(), 0);
    cub::DoubleBuffer<float> sorted(upload(keys), allocate<float>(n));
    cub::DoubleBuffer<int> positions(upload(order), allocate<int>(n));
    with_workspace([&](void* room, auto& bytes) {
      return cub::DeviceRadixSort::SortPairs(room, bytes, sorted, positions, n);
    });
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return keys[a] < keys[b]; });
    EXPECT(download(positions.Current(), n) == order);
  }
}

WORKS(transform) {
  for (const int n : {70001, 5000, 33, 1}) {
    auto a = random_values<float>(n + 1), b = random_values<float>(n);
    float* out = allocate<float>(n);
    OK(cub::DeviceTransform::Transform(cuda::std::make_tuple(upload(a) + 1, upload(b)), out, n,
                                       cuda::std::minus<float>()));
    for (int i = 0; i < n; ++i) b[i] = a[i + 1] - b[i];
    EXPECT(download(out, n) == b);
  }
}

// Arithmetic. The toolkit's math functions are long runs of PTX, which the host's library checks.

template <class T>
__host__ __device__ T math(int which, T x) {
  switch (which) {
    case 0: return exp(x / 16);
    case 1: return log(fabs(x) + T(0.5));
    case 2: return sin(x * 65536 * 65536);
    case 3: return tanh(x / 256);
    case 4: return erf(x / 256);
    case 5: return pow(fabs(x), T(-1.25));
    case 6: return fmod(x * 1024, T(0.3));
    case 7: return atan2(x, T(7));
    case 8: return sqrt(fabs(x)) / 3;
    case 9: return rint(x / 2) + floor(x / 7) * trunc(x / 5);
    case 10: return __half2float(__float2half(x * T(3.125)));
    case 11: return __bfloat162float(__float2bfloat16(x));
    default: return static_cast<long long>(x * 65536 * 65536) / 12345 % 1001;
  }
}

template <class T>
__global__ void apply_math(int which, const T* in, T* out) {
  out[threadIdx.x] = math(which, in[threadIdx.x]);
}

template <class T>
void check_math(T tolerance) {
  const auto values = random_values<T>(200);
  T *in = upload(values), *out = allocate<T>(200);
  for (int which = 0; which <= 12; ++which) {
    apply_math<<<1, 200>>>(which, in, out);
    const auto results = download(out, 200);
    for (int i = 0; i < 200; ++i) {
      const T expected = math(which, values[i]);
      EXPECT(results[i] == expected || std::fabs(results[i] / expected - 1) < tolerance);
    }
  }
}

WORKS(arithmetic) {
  check_math(1e-6F);
  check_math(1e-15);
}

// NVRTC, cuBLAS and cuDNN.

cudaKernel_t compile(const std::string& body, const char* architecture = nullptr) {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  const std::string source = "extern \"C\" __global__ void kernel(int* out) {" + body + "}";
  const std::string target = "-arch=sm_" + std::to_string(10 * device.major + device.minor);
  const char* option = architecture != nullptr ? architecture : target.c_str();
  nvrtcProgram program = nullptr;
  std::size_t size = 0;
  OK(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  OK(nvrtcCompileProgram(program, 1, &option));
  OK(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, 0);
  OK(nvrtcGetCUBIN(program, cubin.data()));
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  OK(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cudaLibraryGetKernel(&kernel, library, "kernel"));
  return kernel;
}

/// Runs statements in which `out` points to 256 integers.
std::vector<int> run_source(const std::string& body, int blocks = 1, int threads = 64) {
  int* out = upload(std::vector(256, 0));
  void* argument = &out;
  OK(cudaLaunchKernel(compile("const int t = threadIdx.x;" + body), blocks, threads, &argument));
  return download(out, 256);
}

WORKS(nvrtc) {
  const auto out = run_source(
      "__shared__ int s[64]; s[t] = t * t; __syncthreads();"
      "if (t % 3 == 0) atomicAdd(out + t, s[63 - t]); else atomicMin(out + t, -int(blockIdx.x));",
      5);
  for (int t = 0; t < 64; ++t) EXPECT(out[t] == (t % 3 == 0 ? 5 * (63 - t) * (63 - t) : -4));
}

std::uint64_t counted(const char* kind) {
  return reinterpret_cast<std::uint64_t (*)(const char*)>(
      dlsym(RTLD_DEFAULT, "cuda_emulator_count"))(kind);
}

WORKS(bytes) {
  setenv("CUDA_EMULATOR_BYTES", "1", 1);
  // Each of two warps reads 8 sectors for its 32 words, and writes 4.
  run_source("out[t] = out[128 + 2 * t];");
  EXPECT(counted("bytes read") == 512 && counted("bytes written") == 256);
}

WORKS(spills) {
  setenv("CUDA_EMULATOR_SPILLS", "1", 1);
  run_source("out[t] = t;");
  EXPECT(counted("kernels assembled") == 1 && counted("bytes spilled") == 0);
  run_source(
      "volatile int* v = out; int x[300];\n#pragma unroll\nfor (int i = 0; i < 300; ++i) x[i] = "
      "v[i % 256];"
      "\n#pragma unroll\nfor (int i = 300; i-- > 0;) v[0] = x[i];",
      1, 1);
  EXPECT(counted("bytes spilled") > 0);
}

// In each, a is 3 at (9, 5) and b is 2 at (5, 6), so the product is 6 at (9, 6): element 2 of
// lane 7.
std::vector<int> run_mma(const std::string& form, const std::string& fragments,
                         const char* guard = "") {
  return run_source(
      "unsigned a[4] = {}, b[2] = {}; float c[4] = {1, 1, 1, 1};" + fragments + guard +
          "asm volatile(\"mma.sync.aligned." + form +
          ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};\" : \"+f\"(c[0]),"
          "\"+f\"(c[1]), \"+f\"(c[2]), \"+f\"(c[3]) : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]),"
          "\"r\"(a[3]), \"r\"(b[0]), \"r\"(b[1]));"
          "for (int i = 0; i < 4; ++i) out[4 * t + i] = c[i];",
      1, 32);
}

WORKS(tensor_cores) {
  for (const auto& out :
       {run_mma("m16n8k16.row.col.f32.bf16.bf16",
                "if (t == 6) a[1] = 0x40400000; if (t == 26) b[0] = 0x40000000;"),
        run_mma("m16n8k8.row.col.f32.tf32.tf32",
                "if (t == 5) a[3] = 0x40400000; if (t == 25) b[1] = 0x40000000;")}) {
    for (int i = 0; i < 128; ++i) EXPECT(out[i] == (i == 4 * 7 + 2 ? 7 : 1));
  }
}
FAULT(part_of_a_warp_multiplies, "a whole warp") {
  run_mma("m16n8k8.row.col.f32.tf32.tf32", "", "if (t < 16)");
}

/// Adds twice the transpose of a 3 by 2 matrix, times a 3 by 1 matrix, to c.
cublasStatus_t product(const float* a, int lda, const float* b, float* c, const float* alpha) {
  cublasHandle_t handle = nullptr;
  const float one = 1;
  OK(cublasCreate(&handle));
  return cublasGemmStridedBatchedEx_64(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 1, 3, alpha, a,
                                       CUDA_R_32F, lda, 0, b, CUDA_R_32F, 3, 3, &one, c, CUDA_R_32F,
                                       2, 2, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

const float two = 2;
float* floats(int count) { return upload(std::vector(count, 1.0F)); }

WORKS(cublas) {
  float* c = floats(4);
  OK(product(upload<float>({1, 2, 3, 99, 4, 5, 6}), 4, upload<float>({1, 0, 1, 0, 1, 0}), c, &two));
  EXPECT(download(c, 4) == std::vector<float>{9, 21, 5, 11});
}

FAULT(cublas_leading_dimension, "the leading dimension of A is 2") {
  EXPECT(product(floats(6), 2, floats(6), floats(4), &two) == CUBLAS_STATUS_INVALID_VALUE);
}
FAULT(cublas_pointer_mode, "must point to host") {
  product(floats(6), 3, floats(6), floats(4), floats(1));
}
FAULT(cublas_short_matrix, "out-of-bounds") { product(floats(6), 3, floats(5), floats(4), &two); }
FAULT(cublas_in_place, "C overlaps") {
  float* both = floats(6);
  product(floats(6), 3, both, both + 2, &two);
}

#ifdef WITH_CUDNN
/// Two channels of one row of 4, with a filter of 2 at a stride of 2.
std::vector<float> convolve(int output_width, std::size_t workspace_bytes) {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x, y;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t c;
  OK(cudnnCreate(&handle) + cudnnCreateTensorDescriptor(&x) + cudnnCreateTensorDescriptor(&y) +
     cudnnCreateFilterDescriptor(&w) + cudnnCreateConvolutionDescriptor(&c));
  OK(cudnnSetTensor4dDescriptor(x, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 2, 1, 4));
  OK(cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 1, 1, output_width));
  OK(cudnnSetFilter4dDescriptor(w, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, 1, 2, 1, 2));
  OK(cudnnSetConvolution2dDescriptor(c, 0, 1, 1, 2, 1, 1, CUDNN_CROSS_CORRELATION,
                                     CUDNN_DATA_FLOAT));
  const float one = 1, zero = 0;
  float* out = allocate<float>(3);
  OK(cudnnConvolutionForward(handle, &one, x, upload<float>({1, 2, 3, 4, 5, 6, 7, 8}), w,
                             upload<float>({1, 10, 100, 1000}), c,
                             CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                             allocate<char>(workspace_bytes), workspace_bytes, &zero, y, out));
  return download(out, 3);
}

WORKS(cudnn) { EXPECT(convolve(3, 4096) == std::vector<float>{5100, 7362, 84}); }
FAULT(cudnn_shape, "the output's shape") { convolve(2, 4096); }
FAULT(cudnn_workspace, "the workspace is too small") { convolve(3, 8); }
#endif

// Streams and graphs.

WORKS(work_is_late) {
  int* pinned = nullptr;
  OK(cudaMallocHost(&pinned, 2 * sizeof(int)));
  int* value = allocate<int>(1);
  const cudaStream_t first = new_stream(), second = new_stream();
  pinned[0] = pinned[1] = 1;
  OK(cudaMemcpyAsync(value, pinned, sizeof(int), cudaMemcpyHostToDevice, first));
  pinned[0] = 20;  // Too early.
  add<<<1, 1, 0, first>>>(value, 300);
  OK(cudaMemcpyAsync(pinned + 1, value, sizeof(int), cudaMemcpyDeviceToHost, first));
  OK(cudaStreamSynchronize(second));
  EXPECT(pinned[1] == 1);
  follow(second, first);
  OK(cudaStreamSynchronize(second));
  EXPECT(pinned[1] == 320);
}

WORKS(fresh_memory_is_poisoned) { EXPECT(std::isnan(download(allocate<float>(1), 1)[0])); }

WORKS(out_of_memory) {
  void* pointer = nullptr;
  EXPECT(cudaMalloc(&pointer, std::size_t{1} << 50) == cudaErrorMemoryAllocation);
  EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess);
}

WORKS(graph) {
  const cudaStream_t stream = capturing_stream(cudaStreamCaptureModeRelaxed), side = new_stream();
  int* value = upload<int>({0});
  add<<<1, 1, 0, stream>>>(value, 1);
  follow(side, stream);
  add<<<1, 1, 0, side>>>(value, 10);
  follow(stream, side);
  const cudaGraphExec_t graph = end_capture(stream);
  EXPECT(download(value, 1)[0] == 0);
  for (int i = 0; i < 3; ++i) OK(cudaGraphLaunch(graph, stream));
  EXPECT(download(value, 1)[0] == 33);
}

FAULT(wait_in_capture, "spoilt the capture") {
  const cudaStream_t stream = capturing_stream(cudaStreamCaptureModeRelaxed);
  EXPECT(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported);
  end_capture(stream);
}
FAULT(device_wait_in_capture, "while a stream is capturing") {
  capturing_stream(), cudaDeviceSynchronize();
}
FAULT(malloc_in_capture, "REFUSED cudaMalloc") { capturing_stream(), allocate<int>(1); }
FAULT(unjoined_capture, "branched off") {
  int* value = allocate<int>(1);
  const cudaStream_t stream = capturing_stream(), side = new_stream();
  follow(side, stream);
  add<<<1, 1, 0, side>>>(value, 1);
  end_capture(stream);
}
FAULT(graph_outlives_memory, "freed") {
  int* value = allocate<int>(1);
  const cudaStream_t stream = capturing_stream();
  add<<<1, 1, 0, stream>>>(value, 1);
  const cudaGraphExec_t graph = end_capture(stream);
  OK(cudaFree(value));
  OK(cudaGraphLaunch(graph, stream));
}

// Faults of the host.

FAULT(host_reads_device, "host code touched device memory") {
  std::printf("%d", *allocate<int>(1));
}
FAULT(empty_grid, "no GPU can launch") { add<<<0, 1>>>(nullptr, 0); }
FAULT(tall_grid, "no GPU can launch") { add<<<dim3(1, 65536), 1>>>(nullptr, 0); }
FAULT(launch_bounds, "256 threads allowed") { add<<<1, 512>>>(nullptr, 0); }
FAULT(too_much_shared, "dynamic shared memory") { add<<<1, 1, 49 << 10>>>(nullptr, 0); }
FAULT(long_copy, "out-of-bounds") { download(allocate<int>(3), 4); }
FAULT(double_free, "REFUSED cudaFree") {
  int* value = allocate<int>(1);
  cudaFree(value), cudaFree(value);
}
FAULT(destroyed_stream, "not a live stream") {
  const cudaStream_t stream = new_stream();
  cudaStreamDestroy(stream), cudaStreamSynchronize(stream);
}
FAULT(wrong_architecture, "code for sm_75") { compile("", "-arch=sm_75"); }
FAULT(other_devices_memory, "device 1 touched memory of device 0") {
  int* value = allocate<int>(1);
  OK(cudaSetDevice(1));
  add<<<1, 1>>>(value, 1);
}
FAULT(other_devices_stream, "the stream is of device 0") {
  const cudaStream_t stream = new_stream();
  OK(cudaSetDevice(1));
  add<<<1, 1, 0, stream>>>(nullptr, 1);
}
FAULT(unknown_call, "NOT EMULATED: the call cudaDeviceReset") { cudaDeviceReset(); }

// Faults of kernels.

FAULT(past_the_end, "offset 124 of an allocation of 124") { add<<<1, 32>>>(allocate<int>(31), 1); }
FAULT(before_the_start, "offset -4") { add<<<1, 1>>>(allocate<int>(1) - 1, 1); }
FAULT(device_reads_host, "neither device nor page-locked") {
  static int value;
  add<<<1, 1>>>(&value, 1);
}
FAULT(misaligned, "misaligned") { run_source("*(int4*)(out + 2) = {t, t, t, t};", 1, 1); }
FAULT(past_shared, "bytes of shared memory") {
  run_source("__shared__ int s[63]; s[t] = t; __syncthreads(); out[t] = s[t / 2];");
}
FAULT(missing_barrier, "race on byte") {
  run_source("__shared__ int s[64]; s[t] = t; out[t] = s[63 - t];");
}
FAULT(race_of_threads, "another thread has read") { run_source("out[t] = out[t + 1];", 1, 2); }
FAULT(race_of_blocks, "another block has written") { run_source("out[t] += 1;", 2); }
WORKS(no_race) { run_source("int x = out[t + 1]; __syncthreads(); out[t] = x + out[255];"); }
FAULT(deadlock, "deadlock") {
  run_source("if (t < 16) out[t] = __shfl_sync(~0U, t, 0); else __syncthreads();");
}
FAULT(unknown_instruction, "NOT EMULATED: the instruction `sad.s32") {
  run_source("out[t] = __sad(t, out[t], 1);");
}

/// Runs a case in another process, and says whether that ended as it should.
bool passes(const char* program, const Case& test) {
  const std::string command =
      "CUDA_EMULATOR_DEVICES=2 '" + std::string(program) + "' " + test.name + " 2>&1";
  FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int c; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  const bool has_failed = pclose(pipe) != 0;
  if (has_failed == !test.message.empty() && output.find(test.message) != output.npos) return true;
  std::printf("FAILED %s, which should %s%s\n%s\n", test.name.c_str(),
              test.message.empty() ? "pass" : "stop with: ", test.message.c_str(), output.c_str());
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const rlimit no_cores{};
  setrlimit(RLIMIT_CORE, &no_cores);
  std::size_t failed = 0;
  for (const Case& test : cases) {
    if (argc == 1) failed += !passes(argv[0], test);
    if (argc > 1 && test.name == argv[1]) return test.run(), 0;
  }
  if (argc > 1) return std::printf("There is no case %s.\n", argv[1]), 2;
  std::printf("%zu of %zu cases failed\n", failed, cases.size());
  return failed != 0;
}
