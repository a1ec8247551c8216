#pragma once

#include "backend/cuda/kernel_call.hpp"

namespace spool::detail::gpu {

class Module;

/// Runs Programs on one device, and keeps their code loaded for as long as it may run.
class Mapper {
 public:
  explicit Mapper(const Stream& stream) : stream_(stream) {}

  /// Launches that go as one.
  struct Job {
    std::span<const task::Map> launches;
    Vector<KernelCall> calls = {};
    std::shared_ptr<Module> module = {};  ///< Null if CUB runs it. A graph must hold it.
  };
  /// Takes launches as `Backend::run_list` does, and compiles. It alone needs no lock.
  Job prepare(std::span<const task::Map> launches) const;
  void enqueue(Job& job);
  /// Unloads the code that no Kernel or graph holds any more, after waiting for the stream.
  void unload_unused();
  /// Whether enough has been loaded since the last time to make that worth a wait.
  bool has_grown() const { return loaded_.size() >= 2 * kept_ + 64; }

 private:
  const Stream& stream_;
  std::vector<std::shared_ptr<Module>> loaded_;
  std::size_t kept_ = 0;
};

}  // namespace spool::detail::gpu
