#pragma once

#include <spool/tensor.hpp>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

// Ways to see what the tape and the ops do. A guard or profiler watches the thread that made it,
// and must end on that thread.

namespace spool {
namespace detail {
class NanFinder;
class Timeline;
}  // namespace detail

/// The tape behind `outputs` in Graphviz's DOT language, with ops, shapes and saved bytes. `names`
/// labels tensors, and is what `Module::named_parameters` gives.
SPOOL_API std::string to_dot(const std::vector<Tensor>& outputs,
                             const std::vector<std::pair<std::string, Tensor>>& names = {});
/// As above, for one output.
inline std::string to_dot(const Tensor& output,
                          const std::vector<std::pair<std::string, Tensor>>& names = {}) {
  return to_dot(std::vector{output}, names);
}

/// Until the guard's scope ends, an op that makes a NaN, forward or backward, throws an Error that
/// names it. An op that only passes on a NaN from its inputs does not.
class SPOOL_API DetectAnomaly {
 public:
  DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;
  ~DetectAnomaly();

 private:
  std::unique_ptr<detail::NanFinder> finder_;
};

/// What the calls of one op took in all.
struct OpProfile {
  std::string name;        ///< Such as "matmul", or "matmul backward".
  std::int64_t calls = 0;  ///< Without those that were part of another op.
  double seconds = 0;      ///< By the clock, and on a GPU until the op had finished.
  std::int64_t bytes = 0;  ///< Allocated for tensors, temporary ones included.
};

/// Times each op and backward node, from its construction until `stop`.
class SPOOL_API Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Stops, and keeps what was measured.
  void stop();
  /// The totals so far, longest first.
  std::vector<OpProfile> ops() const;
  /// Writes every call to a JSON file that Perfetto and chrome://tracing open.
  void export_chrome_trace(const std::string& path) const;

 private:
  std::unique_ptr<detail::Timeline> timeline_;
};

/// Prints `ops()` as a table.
SPOOL_API std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace spool
