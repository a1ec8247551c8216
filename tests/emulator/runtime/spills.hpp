#pragma once

#include "support.hpp"

namespace emulator {

/// What the toolkit's ptxas reports for one kernel, stores and loads together.
Word spilled_bytes(const std::string& ptx, const std::string& kernel, int architecture);

}  // namespace emulator
