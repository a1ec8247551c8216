#pragma once

#include <spool/error.hpp>

#include <cstdint>
#include <locale>
#include <sstream>
#include <string_view>

namespace spool::detail {

/// Builds text in the C locale, whichever one the host program has made global.
struct TextStream : std::ostringstream {
  TextStream() { imbue(std::locale::classic()); }
};

/// Throws an Error that reads "op: parts".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  TextStream message;
  ((message << op << ": ") << ... << parts);
  throw Error(message.str());
}

/// Turns a dimension that may count from the end into an index. A 0-d tensor accepts 0 and -1.
inline std::size_t wrap_dim(std::string_view op, std::int64_t dim, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank == 0 ? 1 : rank);
  if (dim < -count || dim >= count)
    fail(op, "dimension ", dim, " is out of range [", -count, ", ", count - 1, "]");
  return static_cast<std::size_t>(dim < 0 ? dim + count : dim);
}

/// As `wrap_dim`, for an op that needs the dimension to be there.
inline std::size_t existing_dim(std::string_view op, std::int64_t dim, std::size_t rank) {
  if (rank == 0) fail(op, "a 0-d tensor has no dimensions");
  return wrap_dim(op, dim, rank);
}

}  // namespace spool::detail
