#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

namespace example {

/// A bar on stderr that is erased when it goes out of scope. It shows only on a terminal.
class Progress {
 public:
  Progress(std::string label, std::int64_t total) : label_(std::move(label)), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void erase() {
    if (std::exchange(filled_, -1) != -1) std::fputs("\r\033[K", stderr);
  }

  void show(std::int64_t done) {
    const auto filled = static_cast<int>(done * width / total_);
    if (!visible_ || filled == filled_) return;
    filled_ = filled;
    std::fprintf(stderr, "\r%s [%-*s]", label_.c_str(), width, std::string(filled, '#').c_str());
  }

 private:
  static constexpr int width = 40;
  std::string label_;
  std::int64_t total_;
  int filled_ = -1;
  bool visible_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace example
