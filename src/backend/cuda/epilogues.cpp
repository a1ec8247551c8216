#include "backend/cuda/epilogues.hpp"

#include "backend/cuda/blas.hpp"

#include <bit>

namespace spool::detail::gpu {
namespace {

constexpr std::size_t most_plans = 4096;

std::uint32_t alignment_of(const View& view) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(view.data) | 256);
}

}  // namespace

void Epilogues::expect(cublasStatus_t status) const {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("linear", "cuBLASLt failed: ", library_.cublasLtGetStatusString(status));
}

Epilogues::Epilogues(const Stream& stream, void* workspace, std::size_t workspace_bytes)
    : stream_(stream),
      workspace_(workspace),
      workspace_bytes_(workspace_bytes),
      handle_(nullptr, library_.cublasLtDestroy) {
  cublasLtHandle_t handle = nullptr;
  expect(library_.cublasLtCreate(&handle));
  handle_.reset(handle);
}

void Epilogues::set_epilogue(const Plan& plan, cublasLtEpilogue_t epilogue,
                             const void* bias) const {
  const auto set = library_.cublasLtMatmulDescSetAttribute;
  expect(set(plan.product.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
  expect(set(plan.product.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
}

// The library is column-major, so it is asked for the transpose: out' = b' a' + bias.
Epilogues::Plan Epilogues::make_plan(const task::BiasedMatmul& task) const {
  const DType dtype = task.out.dtype;
  const auto layout_of = [&](const View& view) {
    const auto [transposed, leading] = MatrixLayout::of(view);
    cublasLtMatrixLayout_t layout = nullptr;
    expect(library_.cublasLtMatrixLayoutCreate(&layout, blas_type(dtype),
                                               view.shape[transposed ? 0 : 1],
                                               view.shape[transposed ? 1 : 0], leading));
    return Held<cublasLtMatrixLayout_t>(layout, library_.cublasLtMatrixLayoutDestroy);
  };
  cublasLtMatmulDesc_t product = nullptr;
  expect(library_.cublasLtMatmulDescCreate(&product, blas_arithmetic(dtype, stream_.architecture),
                                           blas_type(compute_type(dtype))));
  Plan plan{{product, library_.cublasLtMatmulDescDestroy},
            {layout_of(task.b), layout_of(task.a), layout_of(task.out)}};
  for (const auto& [attribute, factor] : {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, &task.b),
                                          std::pair(CUBLASLT_MATMUL_DESC_TRANSB, &task.a)}) {
    const cublasOperation_t operation = blas_operation(MatrixLayout::of(*factor));
    expect(
        library_.cublasLtMatmulDescSetAttribute(product, attribute, &operation, sizeof operation));
  }
  // The library cannot be told how the bias is aligned, and some of its kernels assume 16 bytes.
  if (alignment_of(task.bias) < 16) return plan;
  set_epilogue(plan, CUBLASLT_EPILOGUE_BIAS, task.bias.data);

  cublasLtMatmulPreference_t wishes = nullptr;
  expect(library_.cublasLtMatmulPreferenceCreate(&wishes));
  const Held<cublasLtMatmulPreference_t> owner(wishes, library_.cublasLtMatmulPreferenceDestroy);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    expect(library_.cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof value));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes_});
  // The other schemes round partial sums to the result's dtype.
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(task.b));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(task.a));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(task.out));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(task.out));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const auto& [b, a, out] = plan.layouts;
  if (library_.cublasLtMatmulAlgoGetHeuristic(handle_.get(), product, b.get(), a.get(), out.get(),
                                              out.get(), wishes, 1, &best,
                                              &found) == CUBLAS_STATUS_SUCCESS &&
      found != 0 && best.state == CUBLAS_STATUS_SUCCESS)
    plan.algorithm = best.algo;
  return plan;
}

Epilogues::Plan& Epilogues::plan_for(const task::BiasedMatmul& task) {
  const auto& [a, b, bias, out] = task;
  const MatrixLayout left = MatrixLayout::of(a), right = MatrixLayout::of(b);
  const decltype(plans_)::key_type key{static_cast<std::int64_t>(out.dtype),
                                       blas_arithmetic(out.dtype, stream_.architecture),
                                       a.shape[0],
                                       a.shape[1],
                                       b.shape[1],
                                       left.transposed,
                                       left.leading,
                                       right.transposed,
                                       right.leading,
                                       alignment_of(a),
                                       alignment_of(b),
                                       alignment_of(bias),
                                       alignment_of(out)};
  if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
  if (plans_.size() == most_plans) plans_.clear();
  return plans_.emplace(key, make_plan(task)).first->second;
}

bool Epilogues::run(const Plan& plan, const task::BiasedMatmul& task, cublasLtEpilogue_t epilogue,
                    const void* bias) const {
  set_epilogue(plan, epilogue, bias);
  std::array<double, 2> one_and_zero{};
  store_scalar(1, compute_type(task.out.dtype), one_and_zero.data());
  const auto& [b, a, out] = plan.layouts;
  return library_.cublasLtMatmul(handle_.get(), plan.product.get(), one_and_zero.data(),
                                 task.b.data, b.get(), task.a.data, a.get(), &one_and_zero[1],
                                 task.out.data, out.get(), task.out.data, out.get(),
                                 &*plan.algorithm, workspace_, workspace_bytes_,
                                 stream_.handle) == CUBLAS_STATUS_SUCCESS;
}

bool Epilogues::multiply(const task::BiasedMatmul& task) {
  const Plan& plan = plan_for(task);
  return plan.algorithm && run(plan, task, CUBLASLT_EPILOGUE_BIAS, task.bias.data);
}

/// The library's documents say max(x, 0), and not what that makes of NaN. So it is tried.
bool Epilogues::relu_keeps_nan(const Plan& plan, const task::BiasedMatmul& task) const {
  const Ref<Storage> nans = stream_.scratch(task.bias.bytes());
  check(cudaMemsetAsync(nans->data(), 0xFF, task.bias.bytes(), stream_.handle), "filling memory");
  if (!run(plan, task, CUBLASLT_EPILOGUE_RELU_BIAS, nans->data())) return false;
  std::uint64_t first = 0;
  check(cudaMemcpyAsync(&first, task.out.data, element_size(task.out.dtype), cudaMemcpyDeviceToHost,
                        stream_.handle),
        "copying from the device");
  check(cudaStreamSynchronize(stream_.handle), "waiting for the device");
  return std::popcount(first) > 1;  // It is NaN or 0, which has at most its sign bit.
}

bool Epilogues::multiply_with_relu(const task::BiasedMatmul& task, bool may_wait) {
  const Plan& plan = plan_for(task);
  if (!plan.algorithm) return false;
  decltype(keeps_nan_)::key_type key{static_cast<std::uint64_t>(task.out.dtype),
                                     MatrixLayout::of(task.a).transposed,
                                     MatrixLayout::of(task.b).transposed};
  std::ranges::copy(plan.algorithm->data, key.begin() + 3);
  if (may_wait && !keeps_nan_.contains(key)) keeps_nan_.emplace(key, relu_keeps_nan(plan, task));
  const auto verdict = keeps_nan_.find(key);
  return verdict != keeps_nan_.end() && verdict->second &&
         run(plan, task, CUBLASLT_EPILOGUE_RELU_BIAS, task.bias.data);
}

}  // namespace spool::detail::gpu
