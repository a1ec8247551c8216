#pragma once

/// Marks a symbol that the shared library exports; every other symbol is hidden.
#define SPOOL_API __attribute__((visibility("default")))

/// The same for a function that a program may have written for itself before Spool had it. Being a
/// template, it yields to that one, where the call would be ambiguous. Define it with `template
/// <>`.
#define SPOOL_YIELDING_API \
  template <class = void>  \
  SPOOL_API
