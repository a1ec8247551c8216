// Adding to a container costs the same, however much it holds.
#include "catch.hpp"
#include "support/allocations.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

/// Whether `action` allocates fewer than `limit` times.
bool allocates_under(std::size_t limit, const std::function<void()>& action) {
  try {
    const FailingAllocations scope(limit, FailingAllocations::Mode::once);
    action();
  } catch (const std::exception&) {
    return false;
  }
  return !FailingAllocations::any_failed();
}

}  // namespace

TEST_CASE("adding a group does not go through the earlier ones") {
  optim::SGD optimizer({leaf({1})});
  for (int i = 0; i < 1000; ++i) optimizer.add_param_group({leaf({1})}, {});
  const Tensor last = leaf({1});
  CHECK(allocates_under(100, [&] { optimizer.add_param_group({last}, {}); }));
  CHECK_FAILS(optimizer.add_param_group({last}, {}), "twice");
}

TEST_CASE("listing a deep module copies each name once") {
  nn::Sequential net;
  for (int depth = 0; depth < 200; ++depth) net = nn::Sequential(net, nn::Linear(1, 1));
  CHECK(allocates_under(8000, [&] { net.state_dict(); }));
}
