#include "autograd/observe.hpp"

#include <exception>

namespace spool::detail {

void Observer::detach() {
  Observer** link = &observers;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link != nullptr) *link = next_;
}

int OpScope::open(std::string_view name, const Pass* pass) {
  for (Observer* each = observers; each != nullptr; each = each->next_) ++each->depth_;
  try {
    for (Observer* each = observers; each != nullptr; each = each->next_) {
      if (each->depth_ == 1) each->begin(name, pass);
    }
  } catch (...) {
    close(-1);
    throw;
  }
  return std::uncaught_exceptions();
}

void OpScope::close(int exceptions) {
  const bool failed = std::uncaught_exceptions() > exceptions;
  std::exception_ptr error;
  for (Observer* each = observers; each != nullptr; each = each->next_) {
    // One that started within this op has not seen it open.
    if (each->depth_ == 0 || --each->depth_ != 0) continue;
    try {
      each->end(failed || error);
    } catch (...) {
      error = std::current_exception();
    }
  }
  if (error && !failed) std::rethrow_exception(error);
}

}  // namespace spool::detail
