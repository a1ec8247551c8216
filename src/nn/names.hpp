#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

/// Throws that there is no `kind` of that name, and says which of `known` is nearest.
[[noreturn]] void refuse_name(std::string_view op, std::string_view kind, const std::string& name,
                              const std::vector<std::string>& known);

/// The value of that name among pairs of both.
auto named(std::string_view op, std::string_view kind, const std::string& name, const auto& pairs) {
  std::vector<std::string> known;
  for (const auto& [key, value] : pairs) {
    if (key == name) return value;
    known.push_back(key);
  }
  refuse_name(op, kind, name, known);
}

}  // namespace spool::detail
