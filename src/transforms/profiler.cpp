#include "backend/fusion/deferral.hpp"
#include "core/observer.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/debug.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <iomanip>

namespace spool {
namespace detail {

class Timeline final : public Observer {
 public:
  /// Times are in seconds from the profiler's start.
  struct Call {
    const std::string* name = nullptr;
    bool is_backward = false;
    double start = 0;
    double seconds = 0;
    std::int64_t bytes = 0;
  };

  Timeline() { fusion::finish_all(cpu, "a profiler"); }

  bool times_ops() const override { return true; }

  void begin(std::string_view op, const Pass* pass) override {
    name_.assign(op).append(pass != nullptr ? " backward" : "");
    call_ = {.is_backward = pass != nullptr};
    wait_for_gpus();
    call_.start = now();
  }

  void end() override {
    wait_for_gpus();
    call_.seconds = now() - call_.start;
    add(name_, call_);
  }

  void allocated(const View& tensor) override {
    read(tensor);
    const auto bytes = static_cast<std::int64_t>(tensor.bytes());
    if (depth() != 0) {
      call_.bytes += bytes;
    } else {
      add("allocate", {.start = now(), .bytes = bytes});
    }
  }
  void wrote(const View& output) override {
    if (output.device.is_cuda() && std::ranges::count(gpus_, output.device) == 0)
      gpus_.push_back(output.device);
  }
  void read(const View& input) override {
    const Device device = input.device;
    if (device.is_cpu() || std::find(gpus_.begin(), gpus_.end(), device) != gpus_.end()) return;
    // What was queued there before is not this op's work.
    gpus_.push_back(device);
    const double before = now();
    wait_for_gpus();
    call_.start += now() - before;
  }

  std::map<std::string, OpProfile> totals;
  std::deque<Call> calls;

 private:
  using Clock = std::chrono::steady_clock;

  void add(const std::string& op, Call call) {
    auto& [name, total] = *totals.try_emplace(op).first;
    call.name = &name;
    calls.push_back(call);
    ++total.calls;
    total.seconds += call.seconds;
    total.bytes += call.bytes;
  }

  double now() const { return std::chrono::duration<double>(Clock::now() - origin_).count(); }
  void wait_for_gpus() const {
    for (const Device device : gpus_) synchronize(device);
  }

  Clock::time_point origin_ = Clock::now();
  std::vector<Device> gpus_;
  std::string name_;
  Call call_;
};

}  // namespace detail

Profiler::Profiler() : timeline_(std::make_unique<detail::Timeline>()) {}
Profiler::~Profiler() = default;

void Profiler::stop() { timeline_->detach(); }

std::vector<OpProfile> Profiler::ops() const {
  std::vector<OpProfile> ops;
  for (const auto& [name, total] : timeline_->totals) ops.emplace_back(total).name = name;
  std::ranges::stable_sort(ops, std::greater(), &OpProfile::seconds);
  return ops;
}

void Profiler::export_chrome_trace(const std::string& path) const {
  if (path.find('\0') != std::string::npos)
    detail::fail("export_chrome_trace", "the path has a zero byte");
  std::ofstream file(path);
  // Event by event: a document of millions of calls would take gigabytes.
  file << "{\"traceEvents\": [";
  const char* separator = "\n";
  for (auto call = timeline_->calls.begin(); file && call != timeline_->calls.end(); ++call) {
    const nlohmann::json event{{"name", *call->name},
                               {"cat", call->is_backward ? "backward" : "forward"},
                               {"ph", "X"},
                               {"ts", call->start * 1e6},
                               {"dur", call->seconds * 1e6},
                               {"pid", 0},
                               {"tid", 0},
                               {"args", {{"bytes", call->bytes}}}};
    file << std::exchange(separator, ",\n")
         << event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  file << "\n]}\n";
  if (file) file.close();
  if (!file) detail::fail("export_chrome_trace", "cannot write ", path, ": ", std::strerror(errno));
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  std::vector<OpProfile> rows = profiler.ops();
  OpProfile all{"total"};
  std::size_t width = all.name.size();
  for (const OpProfile& row : rows) {
    width = std::max(width, row.name.size());
    all = {all.name, all.calls + row.calls, all.seconds + row.seconds, all.bytes + row.bytes};
  }
  rows.push_back(all);
  detail::TextStream table;
  const auto print = [&](const std::string& name, auto... columns) {
    table << std::left << std::setw(static_cast<int>(width)) << name << std::right;
    ((table << ' ' << std::setw(12) << columns), ...);
    table << '\n';
  };
  table << std::fixed << std::setprecision(3);
  print("op", "calls", "ms", "us per call", "bytes");
  for (const OpProfile& row : rows) {
    const auto calls = static_cast<double>(std::max<std::int64_t>(row.calls, 1));
    print(row.name, row.calls, row.seconds * 1e3, row.seconds * 1e6 / calls, row.bytes);
  }
  return out << table.str();
}

}  // namespace spool
