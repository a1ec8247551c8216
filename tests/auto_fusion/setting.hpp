#pragma once

#include "backend/fusion/deferral.hpp"
#include "backend/fusion/window.hpp"
#include "support/testing.hpp"

namespace testing {

/// Sets, for a scope, from which size ops are put off.
class FusionSetting {
 public:
  static constexpr std::int64_t always = 0, usual = detail::fusion::usual_threshold,
                                off = INT64_MAX;

  explicit FusionSetting(std::int64_t threshold) {
    // This reads the environment's setting, and lets a GPU compile a first kernel.
    values(exp(ones({1}, on(float32))));
    synchronize(device);
    outer_ = detail::fusion::threshold.exchange(threshold);
  }
  FusionSetting(const FusionSetting&) = delete;
  FusionSetting& operator=(const FusionSetting&) = delete;
  ~FusionSetting() { detail::fusion::threshold = outer_; }

 private:
  std::int64_t outer_;
};

/// The windows of the second of two runs, by when a GPU splices them too.
inline std::vector<FusedWindow> windows_of(const std::function<void()>& action) {
  action();
  const FusionLog log;
  action();
  return log.windows();
}

}  // namespace testing
