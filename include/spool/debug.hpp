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
class FusionTally;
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

/// One pass over elements that auto-fusion made.
struct FusedKernel {
  std::vector<std::string> ops;  ///< In order. A step of backward has its op's name.
  std::int64_t elements = 0;     ///< The positions that it visits.
  std::int64_t results = 0;      ///< The tensors that it writes; the other values never exist.
};

/// Ops that were put off together, and then run.
struct FusedWindow {
  std::vector<FusedKernel> kernels;  ///< Without the small ops that ran between them.
  std::string ended_by;              ///< What could not wait, such as "matmul" or "data_ptr".
  std::int64_t count = 0;            ///< How often just this happened.
};

/// Notes what auto-fusion does, from its construction until `stop`.
class SPOOL_API FusionLog {
 public:
  FusionLog();
  FusionLog(const FusionLog&) = delete;
  FusionLog& operator=(const FusionLog&) = delete;
  ~FusionLog();

  /// Runs what is still put off, stops, and keeps what was noted.
  void stop();
  /// The windows so far, in order of their first run. It runs what is still put off.
  std::vector<FusedWindow> windows() const;

 private:
  std::unique_ptr<detail::FusionTally> tally_;
};

/// Prints `windows()`, with a line for each kernel.
SPOOL_API std::ostream& operator<<(std::ostream& out, const FusionLog& log);

}  // namespace spool
