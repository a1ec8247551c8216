#pragma once

#include "backend/cuda/stream.hpp"

namespace spool::detail::gpu {

struct Module;

/// Runs Programs on one device, and keeps their code loaded for as long as it may run.
class Mapper {
 public:
  explicit Mapper(const Stream& stream) : stream_(stream) {}

  struct Enqueued {
    std::size_t count;
    const std::shared_ptr<const Module>* code;  ///< If it is generated. A graph must hold it.
  };
  /// As `Backend::run_list`.
  Enqueued map(std::span<const task::Map> launches);
  /// Unloads the code that no Kernel or graph holds any more, after waiting for the stream.
  void unload_unused();
  /// Whether enough has been loaded since the last time to make that worth a wait.
  bool has_grown() const { return loaded_.size() >= 2 * kept_ + 64; }

 private:
  const Stream& stream_;
  std::vector<std::shared_ptr<const Module>> loaded_;
  std::size_t kept_ = 0;
};

}  // namespace spool::detail::gpu
