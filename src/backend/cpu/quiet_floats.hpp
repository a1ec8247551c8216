#pragma once

#include "core/pool.hpp"

#include <cfenv>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace spool::detail::host {

/// For a scope, this thread rounds to nearest and does not trap, and afterwards its flags for
/// invalid operations, division by zero and overflow are as before.
///
/// Vector code computes what it then discards: padding, the other side of a selection, and much of
/// what SLEEF and oneDNN do. And its range reductions are right in one rounding mode alone.
class QuietFloats {
 public:
  /// Whether subnormal numbers count as zero. That stays the host program's choice.
  enum class Flushing : unsigned {};

  QuietFloats() {
    const Flushing own{status_ & flush_bits};
    if (!reads_status || !is_quiet(status_, own)) [[unlikely]]
      hold(own);
  }
  /// A worker is given the `flushing` of the thread that it works for.
  explicit QuietFloats(Flushing flushing) {
    if (!reads_status || !is_quiet(status_, flushing)) [[unlikely]]
      hold(flushing);
  }
  QuietFloats(const QuietFloats&) = delete;
  QuietFloats& operator=(const QuietFloats&) = delete;
  ~QuietFloats() {
    if (holds_) [[unlikely]] {
      std::fesetenv(&held_);
      host_ = outer_;
    } else if (((status() ^ status_) & alarms) != 0) [[unlikely]] {
      set_status(status_);
    }
  }

  static Flushing current_flushing() { return Flushing{status() & flush_bits}; }
  /// Whether this thread needs no change of mode.
  static bool is_quiet(Flushing flushing) { return is_quiet(status(), flushing); }
  /// The environment that the host program gave this thread, if a scope has replaced it.
  static const std::fenv_t* host_environment() { return host_; }

 private:
  // Reading MXCSR takes a few cycles, and <cfenv> hundreds, as it saves the x87 unit too.
#ifdef __x86_64__
  static constexpr bool reads_status = true;
  static unsigned status() { return _mm_getcsr(); }
  static void set_status(unsigned word) { _mm_setcsr(word); }
#else
  static constexpr bool reads_status = false;
  static unsigned status() { return 0; }
  static void set_status(unsigned /*word*/) {}
#endif
  static constexpr unsigned flags = 0x3F, alarms = 0x0D, no_traps = 0x1F80, flush_bits = 0x8040;

  static bool is_quiet(unsigned word, Flushing flushing) {
    if (!reads_status) return std::fegetround() == FE_TONEAREST && fegetexcept() <= 0;
    return (word & ~flags) == (no_traps | static_cast<unsigned>(flushing));
  }

  [[gnu::cold]] void hold(Flushing flushing) {
    std::feholdexcept(&held_);
    std::fesetround(FE_TONEAREST);
    set_status(no_traps | static_cast<unsigned>(flushing));
    holds_ = true;
    outer_ = host_;
    host_ = &held_;
  }

  SPOOL_THREAD_LOCAL static inline const std::fenv_t* host_ = nullptr;

  unsigned status_ = status();
  bool holds_ = false;
  const std::fenv_t* outer_ = nullptr;
  std::fenv_t held_;
};

}  // namespace spool::detail::host
