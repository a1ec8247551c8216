#pragma once

#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/distributed.hpp>

namespace testing {

using namespace spool::distributed;

/// The base of each test that runs on every rank. On real GPUs it gives each rank its own.
struct OnRanks {
  OnRanks() {
    if (device == cuda(0)) device = local_device();
  }

  const int me = rank();
  const int ranks = world_size();
};

}  // namespace testing
