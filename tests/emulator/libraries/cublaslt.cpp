// cuBLASLt: one product of column-major matrices, with a bias and a ReLU.
#include "libraries/products.hpp"

#include <cublasLt.h>

#include <cstring>

using namespace emulator;

namespace {

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  std::int32_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  cudaDataType type;
  Index rows, columns, leading;

  Matrices at(const void* data, std::int32_t op) const {
    const bool is_plain = op == CUBLAS_OP_N;
    return {
        data,    type, cublasOperation_t(op), is_plain ? rows : columns, is_plain ? columns : rows,
        leading, 0};
  }
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

/// It needs all that the search was told it could have.
struct Algorithm {
  Word workspace_bytes;
  std::array<Word, 5> alignments;  ///< Of A, B, C, D and the bias.
};

Handles<cublasLtHandle_t, int, CUBLAS_STATUS_NOT_INITIALIZED> handles("cuBLASLt handle");
Handles<cublasLtMatmulDesc_t, Operation, invalid> operations("product's descriptor");
Handles<cublasLtMatrixLayout_t, Layout, invalid> layouts("layout");
Handles<cublasLtMatmulPreference_t, Preference, invalid> preferences("preference");

template <class T>
void set(T& field, const void* value, std::size_t bytes) {
  if (value == nullptr || bytes != sizeof field)
    fail(invalid, "this attribute has ", sizeof field, " bytes");
  std::memcpy(&field, value, bytes);
}

void check_sizes(const Matrices& a, const Matrices& b, const Matrices& c) {
  a.check("A"), b.check("B"), c.check("C");
  if (a.rows != c.rows || b.columns != c.columns || a.columns != b.rows)
    fail(invalid, "the sizes of the matrices do not match");
}

}  // namespace

extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t status) {
  static void* const real = real_function("libcublasLt.so", __func__);
  return reinterpret_cast<decltype(&cublasLtGetStatusString)>(real)(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return blas_call(__func__, [&] { *handle = handles.add(use_device()); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return blas_call(__func__, [&] { handles.remove(handle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return blas_call(__func__, [&] { *operation = operations.add({compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return blas_call(__func__, [&] { operations.remove(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return blas_call(__func__, [&] {
    Operation& operation = *operations[handle];
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.op_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.op_b, value, bytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation.epilogue, value, bytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(operation.bias, value, bytes);
      default: unsupported("the attribute ", static_cast<int>(attribute), " of a product");
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return blas_call(__func__, [&] {
    *layout = layouts.add({type, Index(rows), Index(columns), leading});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return blas_call(__func__, [&] { layouts.remove(layout); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return blas_call(__func__, [&] { *preference = preferences.add({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return blas_call(__func__, [&] { preferences.remove(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return blas_call(__func__, [&] {
    Preference& preference = *preferences[handle];
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return set(preference.workspace_bytes, value, bytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(preference.schemes, value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
        return set(preference.alignments[0], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
        return set(preference.alignments[1], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
        return set(preference.alignments[2], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return set(preference.alignments[3], value, bytes);
      default: unsupported("the preference ", static_cast<int>(attribute));
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation_handle,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference_handle,
                                              int wanted, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  if (text_setting("CUDA_EMULATOR_CUBLASLT") == "unwilling") return CUBLAS_STATUS_NOT_SUPPORTED;
  return blas_call(__func__, [&] {
    handles[handle];
    const Operation& operation = *operations[operation_handle];
    const Preference& preference = *preferences[preference_handle];
    if (wanted <= 0) fail(invalid, "no algorithm is asked for");
    for (cublasLtMatrixLayout_t result : {c, d})
      check_sizes(layouts[a]->at(nullptr, operation.op_a), layouts[b]->at(nullptr, operation.op_b),
                  layouts[result]->at(nullptr, CUBLAS_OP_N));
    // The bias's alignment is taken from its pointer.
    Algorithm algorithm{preference.workspace_bytes, {}};
    std::ranges::copy(preference.alignments, algorithm.alignments.begin());
    algorithm.alignments[4] = Word{1} << std::countr_zero(address_of(operation.bias) | 256);
    *results = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results->algo, &algorithm, sizeof algorithm);
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation_handle,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return blas_call(__func__, [&] {
    const Operation& operation = *operations[operation_handle];
    if (c != d || c_layout != d_layout || chosen == nullptr)
      unsupported("cublasLtMatmul out of place, or with no algorithm");
    if ((operation.epilogue | CUBLASLT_EPILOGUE_RELU) != CUBLASLT_EPILOGUE_RELU_BIAS)
      unsupported("the epilogue ", operation.epilogue);
    if (operation.scale != (operation.compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F))
      fail(CUBLAS_STATUS_NOT_SUPPORTED, "the scale's type does not suit the arithmetic");
    if (operation.bias == nullptr) fail(invalid, "the epilogue has no bias");
    Algorithm algorithm{};
    std::memcpy(&algorithm, chosen, sizeof algorithm);
    if (workspace_bytes < algorithm.workspace_bytes || address_of(workspace) % 256 != 0)
      fail(invalid, "the workspace is too small, or not aligned to 256 bytes");
    const std::array<const void*, 5> operands{a, b, c, d, operation.bias};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (address_of(operands[i]) % algorithm.alignments[i] != 0)
        fail(CUBLAS_STATUS_NOT_SUPPORTED, "operand ", i,
             " is less aligned than the search was told");
    }
    const Product product{.context = {*handles[handle], 0, stream, CUBLAS_POINTER_MODE_HOST,
                                      workspace, workspace_bytes},
                          .a = layouts[a_layout]->at(a, operation.op_a),
                          .b = layouts[b_layout]->at(b, operation.op_b),
                          .c = layouts[d_layout]->at(d, CUBLAS_OP_N),
                          .alpha = alpha,
                          .beta = beta,
                          .count = 1,
                          .bias = operation.bias,
                          .rectifies = operation.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS};
    check_sizes(product.a, product.b, product.c);
    multiply_as(product, operation.compute);
  });
}
}
