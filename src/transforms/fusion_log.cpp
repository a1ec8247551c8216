// Collects what a thread's window of auto-fusion runs.
#include "backend/fusion/window.hpp"

#include <map>

namespace spool {
namespace detail {
namespace {

/// "3 × mul, add" for those four.
void print_ops(std::ostream& out, const std::vector<std::string>& ops) {
  for (auto op = ops.begin(); op != ops.end();) {
    const auto next = std::find_if(op, ops.end(), [&](const auto& each) { return each != *op; });
    if (op != ops.begin()) out << ", ";
    if (next - op > 1) out << next - op << " × ";
    out << *std::exchange(op, next);
  }
}

std::string describe(const FusedWindow& window) {
  TextStream text;
  text << "ended by " << window.ended_by << '\n';
  for (const FusedKernel& kernel : window.kernels) {
    text << "  " << kernel.elements << " elements, " << kernel.results << " written: ";
    print_ops(text, kernel.ops);
    text << '\n';
  }
  return text.str();
}

}  // namespace

class FusionTally : Pinned {
 public:
  FusionTally() : window_(fusion::own_window()) {
    if (window_ == nullptr) return;
    const fusion::Window::Lock lock(*window_);
    window_->finish("a FusionLog");
    window_->listeners.push_back(&listener_);
  }
  ~FusionTally() { detach(); }

  std::vector<FusedWindow> windows() const {
    if (window_ == nullptr) return windows_;
    const fusion::Window::Lock lock(*window_);
    window_->finish("a FusionLog");
    return windows_;
  }

  void detach() {
    if (window_ == nullptr) return;
    const fusion::Window::Lock lock(*window_);
    std::erase(std::exchange(window_, nullptr)->listeners, &listener_);
  }

 private:
  void add(const FusedWindow& window) {
    if (window.kernels.empty()) return;
    std::string text = describe(window);
    if (const auto known = places_.find(text); known != places_.end()) {
      ++windows_[known->second].count;
      return;
    }
    windows_.push_back(window);
    places_.emplace(std::move(text), windows_.size() - 1);
  }

  fusion::Window* window_;
  std::function<void(const FusedWindow&)> listener_ = [this](const auto& each) { add(each); };
  std::vector<FusedWindow> windows_;
  std::map<std::string, std::size_t> places_;
};

}  // namespace detail

FusionLog::FusionLog() : tally_(std::make_unique<detail::FusionTally>()) {}
FusionLog::~FusionLog() = default;

void FusionLog::stop() {
  tally_->windows();
  tally_->detach();
}

std::vector<FusedWindow> FusionLog::windows() const { return tally_->windows(); }

std::ostream& operator<<(std::ostream& out, const FusionLog& log) {
  detail::TextStream text;
  for (const FusedWindow& window : log.windows())
    text << window.count << (window.count == 1 ? " window " : " windows ")
         << detail::describe(window);
  return out << text.str();
}

}  // namespace spool
