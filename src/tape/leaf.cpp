#include "tape/leaf.hpp"

#include "core/fork.hpp"
#include "core/observer.hpp"
#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/operators.hpp>

#include <algorithm>
#include <thread>

namespace spool::detail {
namespace {

/// Guards every leaf. It is held only to copy or swap handles.
constinit std::mutex mutex;
/// A forked child counts on, which voids the claims of the threads that it has lost.
constinit std::uint32_t generation = 1;
const bool survives_fork =
    hold_across_fork<mutex>() && pthread_atfork(nullptr, nullptr, [] { ++generation; }) == 0;

/// Takes the lock at a time when `is_claimed` is false. A claim lasts for a few additions.
template <class Predicate>
std::unique_lock<std::mutex> lock_unless(Predicate is_claimed) {
  std::unique_lock lock(mutex);
  while (is_claimed()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    lock.lock();
  }
  return lock;
}

}  // namespace

bool Leaf::is_claimed() const { return claim_ == generation; }

Tensor Leaf::unobserved_grad() const {
  const std::lock_guard lock(mutex);
  return grad_;
}

Tensor Leaf::grad() {
  Tensor gradient = unobserved_grad();
  Observer::tell(&Observer::read_gradient, *this, gradient);
  return gradient;
}

Tensor Leaf::exchange_grad(Tensor replacement) {
  if (observers != nullptr)
    Observer::tell(&Observer::will_replace_gradient, *this, unobserved_grad());
  const auto lock = lock_unless([&] { return is_claimed(); });
  return std::exchange(grad_, std::move(replacement));
}

void Leaf::describe(const View& tensor) {
  const auto lock = lock_unless([&] { return is_claimed(); });
  shape_ = tensor.shape;
  dtype_ = tensor.dtype;
  device_ = tensor.device;
}

void Leaf::orphan() {
  Tensor dropped;
  const std::lock_guard lock(mutex);
  takes_gradient_ = false;
  dropped = std::move(grad_);
}

Accumulation::Accumulation(std::span<Share> shares) : shares_(shares) {
  for (const Share& share : shares) {
    if (observers != nullptr)
      Observer::tell(&Observer::will_replace_gradient, *share.leaf, share.leaf->grad());
  }
  const auto lock = lock_unless([&] {
    return std::ranges::any_of(shares, [](const Share& share) { return share.leaf->is_claimed(); });
  });
  for (Share& share : shares) {
    share.leaf->claim_ = generation;
    share.total = share.leaf->grad_;
  }
}

Accumulation::~Accumulation() {
  if (!shares_.empty()) release(false);
}

void Accumulation::add(Share& share) {
  const Leaf& leaf = *share.leaf;
  if (!leaf.takes_gradient()) return;
  if (const SampleAxes axes = axes_of(impl(share.gradient));
      !axes.empty() && leaf.birth_ < axes.back().id)
    fail("backward",
         "under vmap each sample has a gradient of its own, which a leaf that they share cannot "
         "hold; return those from grad or vjp");
  const auto fitted = [&](std::string_view what, Tensor gradient) {
    const View& view = impl(gradient);
    if (view.shape != leaf.shape_)
      fail("backward", what, " shape changed, so that a gradient of shape ", view.shape,
           " does not fit the leaf's ", leaf.shape_);
    if (view.dtype == leaf.dtype_ && view.device == leaf.device_) return gradient;
    return gradient.to(leaf.dtype_).to(leaf.device_);
  };
  Tensor sum = fitted("a leaf's", std::move(share.gradient));
  if (share.total.defined()) sum = fitted("a gradient's", share.total) + std::move(sum);
  share.total = with_own_buffer(std::move(sum));
}

void Accumulation::release(bool commits) noexcept {
  const std::lock_guard lock(mutex);
  for (Share& share : std::exchange(shares_, {})) {
    share.leaf->claim_ = 0;
    if (commits && share.leaf->takes_gradient()) std::swap(share.leaf->grad_, share.total);
  }
}

}  // namespace spool::detail
