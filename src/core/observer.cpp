#include "core/observer.hpp"

namespace spool::detail {

void Observer::detach() {
  Observer** link = &observers;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link != nullptr) *link = next_;
}

Observer* Observer::replaying() {
  Observer* each = observers;
  while (each != nullptr && !each->replays()) each = each->next_;
  return each;
}

bool Observer::any_times_ops() {
  const Observer* each = observers;
  while (each != nullptr && !each->times_ops()) each = each->next_;
  return each != nullptr;
}

void OpScope::open(std::string_view name, const Pass* pass) {
  for (Observer* each = observers; each != nullptr; each = each->next_) {
    if (each->depth_ == 0) each->begin(name, pass);
  }
  for (Observer* each = observers; each != nullptr; each = each->next_) ++each->depth_;
}

void OpScope::announce(std::span<const Tensor> results) {
  for (const Tensor& result : results) {
    if (result.defined()) Observer::tell(&Observer::returned, result);
  }
  for (Observer* each = observers; each != nullptr; each = each->next_) {
    if (each->depth_ == 1) each->end();
  }
}

void OpScope::leave() noexcept {
  // One that started within this op has not seen it open.
  for (Observer* each = observers; each != nullptr; each = each->next_)
    each->depth_ -= each->depth_ != 0 ? 1 : 0;
}

}  // namespace spool::detail
