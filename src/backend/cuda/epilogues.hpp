#pragma once

#include "backend/cuda/stream.hpp"
#include "core/late_library.hpp"

#include <cublasLt.h>

#include <map>
#include <optional>

namespace spool::detail::gpu {

/// cuBLASLt on one device's stream, for products that add their bias and apply a ReLU as they
/// store.
class Epilogues {
 public:
  Epilogues(const Stream& stream, void* workspace, std::size_t workspace_bytes);

  /// These two are false if the library refuses.
  bool multiply(const task::BiasedMatmul& task);
  /// The first use of an algorithm waits for the device, and so is refused unless it `may_wait`.
  bool multiply_with_relu(const task::BiasedMatmul& task, bool may_wait);

 private:
  struct Library : LateLibrary {
    Library() : LateLibrary("libcublasLt", CUBLAS_VER_MAJOR) {}
    SPOOL_LATE(cublasLtCreate);
    SPOOL_LATE(cublasLtDestroy);
    SPOOL_LATE(cublasLtGetStatusString);
    SPOOL_LATE(cublasLtMatmul);
    SPOOL_LATE(cublasLtMatmulAlgoGetHeuristic);
    SPOOL_LATE(cublasLtMatmulDescCreate);
    SPOOL_LATE(cublasLtMatmulDescDestroy);
    SPOOL_LATE(cublasLtMatmulDescSetAttribute);
    SPOOL_LATE(cublasLtMatmulPreferenceCreate);
    SPOOL_LATE(cublasLtMatmulPreferenceDestroy);
    SPOOL_LATE(cublasLtMatmulPreferenceSetAttribute);
    SPOOL_LATE(cublasLtMatrixLayoutCreate);
    SPOOL_LATE(cublasLtMatrixLayoutDestroy);
  };
  template <class Handle>
  using Held = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  /// One algorithm serves with and without a ReLU, so that both sum in one order.
  struct Plan {
    Held<cublasLtMatmulDesc_t> product;
    std::array<Held<cublasLtMatrixLayout_t>, 3> layouts;  ///< Of b, a and the result.
    std::optional<cublasLtMatmulAlgo_t> algorithm = {};
  };

  /// For calls that fail only for a lack of memory.
  void expect(cublasStatus_t status) const;
  Plan& plan_for(const task::BiasedMatmul& task);
  Plan make_plan(const task::BiasedMatmul& task) const;
  void set_epilogue(const Plan& plan, cublasLtEpilogue_t epilogue, const void* bias) const;
  bool run(const Plan& plan, const task::BiasedMatmul& task, cublasLtEpilogue_t epilogue,
           const void* bias) const;
  bool relu_keeps_nan(const Plan& plan, const task::BiasedMatmul& task) const;

  const Stream& stream_;
  void* workspace_;
  std::size_t workspace_bytes_;
  Library library_;
  Held<cublasLtHandle_t> handle_;
  std::map<std::array<std::int64_t, 13>, Plan> plans_;
  std::map<std::array<std::uint64_t, 11>, bool> keeps_nan_;  ///< By algorithm, dtype and layouts.
};

}  // namespace spool::detail::gpu
