#pragma once

#include "io/source.hpp"

#include <vector>

namespace spool::detail {

/// The names of an archive's `count` entries, byte for byte, in the order of its directory. No
/// checksum covers a name, but it is stored twice, and this refuses an archive whose copies differ.
/// libzip compares them only along with fields in which NumPy's archives rightly differ.
std::vector<std::string> checked_zip_names(PlainFile& file, std::uint64_t count);

}  // namespace spool::detail
