#pragma once

#include "backend/cuda/attention_arguments.hpp"
#include "backend/cuda/module.hpp"
#include "backend/cuda/stream.hpp"

#include "core/memo.hpp"

namespace spool::detail::gpu {

/// All that the source of one of attention's kernels depends on; attention.cuh says what each is.
struct AttentionVariant {
  attention::Pass pass;
  attention::Arithmetic arithmetic;
  DType dtype;
  int width;
  int warps;
  int pack;
  bool drops;

  auto operator<=>(const AttentionVariant&) const = default;
  int shared_bytes() const;
  std::string source() const;
};

/// Runs `task::Attend` on one device, and keeps its few kernels loaded.
class Attender {
 public:
  explicit Attender(const Stream& stream) : stream_(stream) {}

  /// All that needs no device, and so no lock.
  void compile(const task::Attend& task) const;
  void attend(const task::Attend& task);

 private:
  AttentionVariant variant_for(attention::Pass pass, const task::Attend& task) const;
  Module& module_of(const AttentionVariant& variant) const;
  void launch(attention::Pass pass, const task::Attend& task, attention::Arguments arguments);

  const Stream& stream_;
  Memo<AttentionVariant, std::unique_ptr<Module>, 8> modules_;
};

}  // namespace spool::detail::gpu
