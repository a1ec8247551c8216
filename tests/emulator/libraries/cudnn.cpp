// cuDNN: two-dimensional convolution and its gradients, with the checks that its documentation
// lists.
#include "libraries/elements.hpp"
#include "runtime/stream.hpp"

#include <cudnn.h>

#include <array>

using namespace emulator;

namespace {

using Index = std::int64_t;
constexpr cudnnStatus_t invalid = CUDNN_STATUS_BAD_PARAM;
constexpr cudnnStatus_t not_supported = CUDNN_STATUS_NOT_SUPPORTED;

struct Context {
  int device;
  Word own_memory;
  cudaStream_t stream = nullptr;
};

/// Of images, or of filters, whose `n` counts the output channels.
struct Layout {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  Index n = 0, c = 0, h = 0, w = 0;

  Index size() const { return n * c * h * w; }
  Index bytes() const {
    return size() * (type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2);
  }

  /// Calls visit(place with channels last, place in memory) for each element.
  template <class Visit>
  void each(Visit visit) const {
    for (Index i = 0; i < size(); ++i) {
      const Index pixel = i / c;
      visit(i, format == CUDNN_TENSOR_NHWC
                   ? i
                   : (pixel / (h * w) * c + i % c) * h * w + pixel % (h * w));
    }
  }
};

struct Geometry {
  struct Axis {
    Index padding = 0, stride = 0, dilation = 0;
    Index results(Index size, Index taps) const {
      const Index room = size + 2 * padding - (taps - 1) * dilation - 1;
      return room < 0 ? 0 : 1 + room / stride;
    }
  };
  Axis rows, columns;
  cudnnDataType_t compute{};
  Index groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

Handles<cudnnHandle_t, Context, invalid> contexts("cuDNN handle");
Handles<cudnnTensorDescriptor_t, Layout, invalid> tensors("tensor descriptor");
Handles<cudnnFilterDescriptor_t, Layout, invalid> filters("filter descriptor");
Handles<cudnnConvolutionDescriptor_t, Geometry, invalid> geometries("convolution descriptor");

template <class Body>
cudnnStatus_t dnn_call(const char* name, Body body) {
  return library_call(name, CUDNN_STATUS_EXECUTION_FAILED, body);
}

Layout checked(const Layout& layout) {
  if (layout.format != CUDNN_TENSOR_NHWC && layout.format != CUDNN_TENSOR_NCHW)
    unsupported("the cuDNN format ", static_cast<int>(layout.format));
  if (layout.type > CUDNN_DATA_HALF && layout.type != CUDNN_DATA_BFLOAT16)
    unsupported("the cuDNN data type ", static_cast<int>(layout.type));
  if (std::min({layout.n, layout.c, layout.h, layout.w}) <= 0)
    fail(invalid, "a size is not positive");
  if (static_cast<double>(layout.n) * layout.c * layout.h * layout.w > 0x7FFFFFFF)
    fail(not_supported, "a tensor of 2^31 elements or more");
  return layout;
}

/// The operand that a pass computes from the other two.
enum Part { x, w, y };

/// An algorithm that is offered. Which ones the real library offers depends on the shapes.
struct Offer {
  int algorithm;
  cudnnStatus_t status;
  cudnnDeterminism_t determinism;
  Word workspace_bytes;
};

/// Best first. The first two of each list are ones that a careful program may have to pass over.
std::vector<Offer> offers_for(Part part) {
  constexpr cudnnStatus_t works = CUDNN_STATUS_SUCCESS;
  constexpr cudnnDeterminism_t repeats = CUDNN_DETERMINISTIC, varies = CUDNN_NON_DETERMINISTIC;
  const std::string_view mood = text_setting("CUDA_EMULATOR_CUDNN");
  const Word large = mood == "greedy" ? 2 * total_memory() : 7000;
  std::vector<Offer> offers;
  if (part == x) {
    offers = {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, works, varies, 0},
              {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, works, repeats, large},
              {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, works, repeats, 3000}};
  } else if (part == w) {
    offers = {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, works, varies, 0},
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, works, repeats, large},
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, works, repeats, 5000}};
  } else {
    offers = {{CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, not_supported, repeats, 0},
              {CUDNN_CONVOLUTION_FWD_ALGO_FFT, works, repeats, large},
              {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, works, repeats, 1000}};
  }
  if (mood == "unwilling") offers.resize(1);
  return offers;
}

struct Pass {
  Pass(Part part, cudnnHandle_t handle, cudnnTensorDescriptor_t input,
       cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t output,
       cudnnConvolutionDescriptor_t convolution)
      : part(part),
        context(*contexts[handle]),
        layouts{*tensors[input], *filters[filter], *tensors[output]},
        geometry(*geometries[convolution]) {
    const auto& [in, taps, out] = layouts;
    if (context.device != use_device()) fail(invalid, "the handle is of another device");
    if (in.size() == 0 || taps.size() == 0 || out.size() == 0 || geometry.rows.stride == 0)
      fail(invalid, "a descriptor has not been set");
    if (in.type != taps.type || in.type != out.type) fail(invalid, "the data types differ");
    if (in.c != taps.c * geometry.groups || out.c != taps.n || out.c % geometry.groups != 0)
      fail(invalid, "the channels disagree with the filter and the groups");
    if (out.n != in.n || out.h != geometry.rows.results(in.h, taps.h) ||
        out.w != geometry.columns.results(in.w, taps.w))
      fail(invalid, "the output's shape is not the convolution's");
    if (geometry.compute == CUDNN_DATA_HALF && in.type == CUDNN_DATA_HALF)
      unsupported("cuDNN with sums in float16");
    if (geometry.compute != (in.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT))
      fail(not_supported, "the compute type does not suit the data type");
  }

  template <class Performance>
  void rank(int wanted, int* given, Performance* ranked) const {
    if (wanted <= 0) fail(invalid, "no algorithms are asked for");
    const std::vector<Offer> offers = offers_for(part);
    *given = std::min<int>(wanted, offers.size());
    for (int i = 0; i < *given; ++i) {
      const Offer& offer = offers[i];
      ranked[i] = {static_cast<decltype(ranked->algo)>(offer.algorithm),
                   offer.status,
                   -1,
                   offer.workspace_bytes,
                   offer.determinism,
                   geometry.math,
                   {}};
    }
  }

  Word workspace_for(int algorithm) const {
    for (const Offer& offer : offers_for(part)) {
      if (offer.algorithm == algorithm && offer.status == CUDNN_STATUS_SUCCESS)
        return offer.workspace_bytes;
    }
    fail(not_supported, "algorithm ", algorithm, " is not on offer");
  }

  /// Adds to one of the three, which have their channels last.
  void accumulate(std::array<std::vector<double>, 3>& values) const {
    const auto& [in, taps, out] = layouts;
    const Index per_group = out.c / geometry.groups;
    for (Index pixel = 0; pixel < out.n * out.h * out.w; ++pixel) {
      for (Index tap = 0; tap < taps.h * taps.w; ++tap) {
        const auto place = [](const Geometry::Axis& axis, Index result, Index offset) {
          return result * axis.stride - axis.padding + offset * axis.dilation;
        };
        const Index row = place(geometry.rows, pixel / out.w % out.h, tap / taps.w);
        const Index column = place(geometry.columns, pixel % out.w, tap % taps.w);
        if (row < 0 || row >= in.h || column < 0 || column >= in.w) continue;
        double* source = &values[x][((pixel / out.w / out.h * in.h + row) * in.w + column) * in.c];
        for (Index k = 0; k < out.c; ++k) {
          double* inputs = source + k / per_group * taps.c;
          double* weights = &values[w][(k * taps.h * taps.w + tap) * taps.c];
          double& output = values[y][pixel * out.c + k];
          for (Index c = 0; c < taps.c; ++c) {
            if (part == y) output += inputs[c] * weights[c];
            if (part == x) inputs[c] += output * weights[c];
            if (part == w) weights[c] += output * inputs[c];
          }
        }
      }
    }
  }

  template <class T>
  void compute(const std::array<const void*, 3>& data, double alpha, double beta) const {
    std::array<std::vector<double>, 3> values;
    for (const Part each : {x, w, y}) {
      values[each].resize(layouts[each].size());
      const T* stored = elements<T>(data[each], layouts[each].size());
      if (each != part)
        layouts[each].each([&](Index i, Index at) { values[each][i] = stored[at]; });
      // Every mode but FMA math lets the real library use TF32.
      if (std::is_same_v<T, float> && geometry.math != CUDNN_FMA_MATH &&
          architecture(context.device) >= 80)
        std::ranges::transform(values[each], values[each].begin(), as_tf32);
    }
    accumulate(values);
    T* result = elements<T>(data[part], layouts[part].size());
    layouts[part].each([&](Index i, Index at) {
      result[at] = T(alpha * values[part][i] + (beta == 0 ? 0 : beta * result[at]));
    });
  }

  void enqueue(std::array<const void*, 3> data, const void* alpha, const void* beta, int algorithm,
               void* workspace, Word workspace_bytes) const {
    if (workspace_bytes < workspace_for(algorithm)) fail(invalid, "the workspace is too small");
    for (const Part each : {x, w, y}) {
      const Word start = address_of(data[each]), result = address_of(data[part]);
      // Whether the real library minds depends on the kernel that it picks.
      if (start == 0 || start % 16 != 0)
        fail(invalid, "a tensor is null or not aligned to 16 bytes");
      if (each != part && start < result + layouts[part].bytes() &&
          result < start + layouts[each].bytes())
        fail(invalid, "the result overlaps an operand");
    }
    const cudnnDataType_t type = layouts[x].type;
    const auto factor = [&](const void* pointer) -> double {
      if (type == CUDNN_DATA_DOUBLE) return host_scalar<double>(pointer, invalid);
      return host_scalar<float>(pointer, invalid);
    };
    const auto run = [=, pass = *this, alpha = factor(alpha), beta = factor(beta)] {
      use_workspace(workspace, workspace_bytes);
      if (type == CUDNN_DATA_HALF) return pass.compute<Half>(data, alpha, beta);
      if (type == CUDNN_DATA_BFLOAT16) return pass.compute<Bfloat>(data, alpha, beta);
      if (type == CUDNN_DATA_FLOAT) return pass.compute<float>(data, alpha, beta);
      pass.compute<double>(data, alpha, beta);
    };
    constexpr std::array names{"cudnnConvolutionBackwardData", "cudnnConvolutionBackwardFilter",
                               "cudnnConvolutionForward"};
    stream_for_kernel(context.stream).enqueue("cuDNN calls", {names[part], run});
  }

  Part part;
  Context context;
  std::array<Layout, 3> layouts;
  Geometry geometry;
};

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call(__func__, [&] {
    check_unsafe_call();  // The real one allocates.
    *handle = contexts.add({use_device(), allocate(handle_bytes, use_device()).address});
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_call(__func__, [&] {
    release(contexts[handle]->own_memory, true);
    contexts.remove(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return dnn_call(__func__, [&] {
    stream_of(stream);
    contexts[handle]->stream = stream;
  });
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  if (status == invalid) return "CUDNN_STATUS_BAD_PARAM";
  return status == not_supported ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_EXECUTION_FAILED";
}

#define DESCRIPTOR(Kind, handles)                                      \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(Kind* descriptor) {      \
    return dnn_call(__func__, [&] { *descriptor = handles.add({}); }); \
  }                                                                    \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(Kind descriptor) {      \
    return dnn_call(__func__, [&] { handles.remove(descriptor); });    \
  }
DESCRIPTOR(Tensor, tensors)
DESCRIPTOR(Filter, filters)
DESCRIPTOR(Convolution, geometries)

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int height,
                                         int width) {
  return dnn_call(__func__, [&] {
    *tensors[tensor] = checked({type, format, n, c, height, width});
  });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int height,
                                         int width) {
  return dnn_call(__func__, [&] {
    *filters[filter] = checked({type, format, k, c, height, width});
  });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Convolution convolution, int pad_h, int pad_w,
                                              int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return dnn_call(__func__, [&] {
    if (mode != CUDNN_CROSS_CORRELATION) unsupported("cuDNN with flipped filters");
    if (std::min(pad_h, pad_w) < 0 || std::min({stride_h, stride_w, dilation_h, dilation_w}) <= 0)
      fail(invalid, "a padding is negative, or a stride or dilation is not positive");
    Geometry& geometry = *geometries[convolution];
    geometry.rows = {pad_h, stride_h, dilation_h};
    geometry.columns = {pad_w, stride_w, dilation_w};
    geometry.compute = compute;
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(Convolution convolution, int groups) {
  return dnn_call(__func__, [&] {
    if (groups <= 0) fail(invalid, "the number of groups is not positive");
    geometries[convolution]->groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(Convolution convolution, cudnnMathType_t math) {
  return dnn_call(__func__, [&] {
    if (math > CUDNN_FMA_MATH) fail(invalid, "an unknown math type");
    geometries[convolution]->math = math;
  });
}

// Each pass has three calls, which take its two operands and then its result. `in`, `taps` and
// `out` stand for the input, the filter and the output of the forward convolution.
#define PASS(part, Name, Short, A, a, B, b, Result, result)                                     \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                        \
      cudnnHandle_t handle, A a, B b, Convolution convolution, Result result, int wanted,       \
      int* given, cudnnConvolution##Short##AlgoPerf_t* ranked) {                                \
    return dnn_call(__func__, [&] {                                                             \
      Pass(part, handle, in, taps, out, convolution).rank(wanted, given, ranked);               \
    });                                                                                         \
  }                                                                                             \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                       \
      cudnnHandle_t handle, A a, B b, Convolution convolution, Result result,                   \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                               \
    return dnn_call(__func__, [&] {                                                             \
      *bytes = Pass(part, handle, in, taps, out, convolution).workspace_for(algorithm);         \
    });                                                                                         \
  }                                                                                             \
  cudnnStatus_t cudnnConvolution##Name(                                                         \
      cudnnHandle_t handle, const void* alpha, A a, const void* a##_data, B b,                  \
      const void* b##_data, Convolution convolution, cudnnConvolution##Short##Algo_t algorithm, \
      void* workspace, size_t bytes, const void* beta, Result result, void* result##_data) {    \
    return dnn_call(__func__, [&] {                                                             \
      Pass(part, handle, in, taps, out, convolution)                                            \
          .enqueue({in_data, taps_data, out_data}, alpha, beta, algorithm, workspace, bytes);   \
    });                                                                                         \
  }
PASS(y, Forward, Fwd, Tensor, in, Filter, taps, Tensor, out)
PASS(x, BackwardData, BwdData, Filter, taps, Tensor, out, Tensor, in)
PASS(w, BackwardFilter, BwdFilter, Tensor, in, Tensor, out, Filter, taps)
}
