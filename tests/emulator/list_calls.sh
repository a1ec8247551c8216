#!/usr/bin/env bash
# list_calls.sh LIBRARY: C++ that gives each function of a real library a weak definition, which
# stops the program with that function's name.
set -euo pipefail
echo 'extern "C" void emulator_lacks(const char* name);'
nm -D --defined-only "$1" |
  sed -n 's/.* T \([A-Za-z0-9_]*\).*/extern "C" [[gnu::weak]] void \1() { emulator_lacks("\1"); }/p'
