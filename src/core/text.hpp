#pragma once

#include <locale>
#include <sstream>

namespace spool::detail {

/// Builds text in the C locale, whichever one the host program has made global.
struct TextStream : std::ostringstream {
  TextStream() { imbue(std::locale::classic()); }
};

}  // namespace spool::detail
