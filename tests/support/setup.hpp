#pragma once

namespace testing {

/// Picks the device and SIMD target that the environment names. If this machine lacks one, it says
/// so and gives false.
bool set_up();

}  // namespace testing
