#pragma once

#include <spool/error.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// A regular expression over UTF-8, with Unicode's classes.
class Pattern {
 public:
  explicit Pattern(const std::string& text) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile(bytes(text), text.size(), PCRE2_UTF | PCRE2_UCP, &status, &offset, nullptr),
        pcre2_code_free);
    if (!code_) refuse("cannot compile the pattern " + text, status);
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  /// The matches in `text`, and the stretches between them, in order.
  std::vector<std::string_view> split(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    std::vector<std::string_view> pieces;
    for (std::size_t done = 0; done < text.size();) {
      // The first search checks all the text.
      const int status =
          pcre2_match(code_.get(), bytes(text), text.size(), done,
                      PCRE2_NOTEMPTY | (done == 0 ? 0 : PCRE2_NO_UTF_CHECK), match.get(), nullptr);
      if (status < PCRE2_ERROR_NOMATCH) refuse("cannot split the text", status);
      const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
      for (const std::size_t end :
           status < 0 ? std::array{text.size(), text.size()} : std::array{found[0], found[1]}) {
        if (end > done) pieces.push_back(text.substr(done, end - done));
        done = end;
      }
    }
    return pieces;
  }

 private:
  static PCRE2_SPTR bytes(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR>(text.data());
  }
  [[noreturn]] static void refuse(const std::string& what, int status) {
    std::array<PCRE2_UCHAR, 256> cause{};
    pcre2_get_error_message(status, cause.data(), cause.size());
    throw spool::Error(what + ": " + reinterpret_cast<const char*>(cause.data()));
  }

  std::shared_ptr<pcre2_code> code_;
};

}  // namespace example
