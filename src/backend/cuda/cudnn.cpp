#include "backend/cuda/cudnn.hpp"

#include "core/log.hpp"

#include <memory>

namespace spool::detail::gpu {
namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("conv2d", "cuDNN failed: ", cudnnGetErrorString(status));
}

template <class T>
using Descriptor = std::unique_ptr<T, cudnnStatus_t (*)(T*)>;

template <class T>
Descriptor<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* descriptor = nullptr;
  check(make(&descriptor));
  return {descriptor, destroy};
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == float16) return CUDNN_DATA_HALF;
  return dtype == bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

/// For (count, height, width, channels).
Descriptor<cudnnTensorStruct> images(const View& view) {
  auto tensor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, data_type(view.dtype),
                                   view.shape[0], view.shape[3], view.shape[1], view.shape[2]));
  return tensor;
}

/// cuDNN's kernels load whole vectors, so a view that starts between two is copied.
const void* aligned(const Stream& stream, const View& view, Ref<Storage>& copy) {
  if (reinterpret_cast<std::uintptr_t>(view.data) % 32 == 0) return view.data;
  copy = stream.scratch(view.bytes());
  gpu::check(cudaMemcpyAsync(copy->data(), view.data, view.bytes(), cudaMemcpyDeviceToDevice,
                             stream.handle),
             "copying");
  return copy->data();
}

}  // namespace

Cudnn::Cudnn(const Stream& stream) : stream_(stream), handle_(create(cudnnCreate, cudnnDestroy)) {
  check(cudnnSetStream(handle_.get(), stream.handle));
}

bool Cudnn::convolve(const task::Convolve& task) {
  const Convolution& convolution = task.convolution;
  if (convolution.window.rank != 2) return false;
  const Convolution::Part part = task.missing;
  const View &input = *task.parts[0], &weight = *task.parts[1], &output = *task.parts[2];
  const auto x = images(input);
  const auto y = images(output);
  const auto w = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  check(cudnnSetFilter4dDescriptor(w.get(), data_type(weight.dtype), CUDNN_TENSOR_NHWC,
                                   weight.shape[0], weight.shape[3], weight.shape[1],
                                   weight.shape[2]));
  const auto conv = create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  const Window::Axis rows = convolution.window.axes[0], columns = convolution.window.axes[1];
  check(cudnnSetConvolution2dDescriptor(conv.get(), rows.padding, columns.padding, rows.stride,
                                        columns.stride, rows.dilation, columns.dilation,
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionGroupCount(conv.get(), convolution.groups));
  // FMA math rules out TF32. No mode here lets cuDNN narrow float32 any further.
  const bool is_exact = input.dtype == float32 && !allows_tf32;
  const cudnnMathType_t math = is_exact ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
  check(cudnnSetConvolutionMathType(conv.get(), math));

  std::vector<std::int64_t> key{static_cast<std::int64_t>(part),
                                static_cast<std::int64_t>(input.dtype), math};
  for (const Window::Axis& axis : convolution.window)
    key.insert(key.end(), {axis.stride, axis.padding, axis.dilation});
  for (const View* view : {&input, &weight})
    key.insert(key.end(), view->shape.begin(), view->shape.end());

  // The three passes take their two operands, and give their result, in the same way.
  const auto run = [&]<class Candidate>(Candidate /*kind*/, auto rank, auto size_workspace,
                                        auto compute, auto* a_layout, const View& a, auto* b_layout,
                                        const View& b, auto* out_layout, const View& out) {
    if (!algorithms_.contains(key)) {
      std::array<Candidate, 16> ranked{};
      int count = 0;
      if (rank(handle_.get(), a_layout, b_layout, conv.get(), out_layout, ranked.size(), &count,
               ranked.data()) != CUDNN_STATUS_SUCCESS)
        return false;
      std::vector<Algorithm> repeatable;
      for (const Candidate& each : std::span(ranked).first(count)) {
        Algorithm algorithm{each.algo, input.dtype == float32 ? math : each.mathType, 0};
        check(cudnnSetConvolutionMathType(conv.get(), algorithm.math));
        if (each.status == CUDNN_STATUS_SUCCESS && each.determinism == CUDNN_DETERMINISTIC &&
            size_workspace(handle_.get(), a_layout, b_layout, conv.get(), out_layout, each.algo,
                           &algorithm.workspace_bytes) == CUDNN_STATUS_SUCCESS)
          repeatable.push_back(algorithm);
      }
      algorithms_.emplace(key, std::move(repeatable));
    }
    std::array<Ref<Storage>, 2> copies;
    const void* a_data = aligned(stream_, a, copies[0]);
    const void* b_data = aligned(stream_, b, copies[1]);
    const auto succeeds = [&](const Algorithm& algorithm) {
      try {
        check(cudnnSetConvolutionMathType(conv.get(), algorithm.math));
        const Ref<Storage> workspace = stream_.scratch(algorithm.workspace_bytes);
        const float one = 1, zero = 0;
        check(compute(handle_.get(), &one, a_layout, a_data, b_layout, b_data, conv.get(),
                      static_cast<decltype(Candidate::algo)>(algorithm.number), workspace->data(),
                      algorithm.workspace_bytes, &zero, out_layout, out.data));
        return true;
      } catch (const Error& error) {
        log_event(LogLevel::info, "passing over an algorithm of cuDNN's: ", error.what());
        return false;
      }
    };
    std::vector<Algorithm>& algorithms = algorithms_.at(key);
    const auto chosen = std::find_if(algorithms.begin(), algorithms.end(), succeeds);
    if (chosen == algorithms.end()) return false;
    // Later calls keep to this one, so that they round alike and empty no cache.
    algorithms.erase(algorithms.begin(), chosen);
    return true;
  };
  if (part == Convolution::output) {
    return run(cudnnConvolutionFwdAlgoPerf_t(), cudnnGetConvolutionForwardAlgorithm_v7,
               cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward, x.get(), input,
               w.get(), weight, y.get(), output);
  }
  if (part == Convolution::input) {
    return run(cudnnConvolutionBwdDataAlgoPerf_t(), cudnnGetConvolutionBackwardDataAlgorithm_v7,
               cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, w.get(),
               weight, y.get(), output, x.get(), input);
  }
  return run(cudnnConvolutionBwdFilterAlgoPerf_t(), cudnnGetConvolutionBackwardFilterAlgorithm_v7,
             cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
             x.get(), input, y.get(), output, w.get(), weight);
}

}  // namespace spool::detail::gpu
