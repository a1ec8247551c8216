#pragma once

/// Marks a symbol that the shared library exports; every other symbol is hidden.
#define SPOOL_API __attribute__((visibility("default")))
