#!/usr/bin/env bash
# Checks whole programs by their output: programs.sh CHECK ARGUMENTS...
set -euo pipefail

# expect PATTERN TEXT
expect() {
  grep -Eq -- "$1" <<<"$2" || { printf 'expected /%s/ in:\n%s\n' "$1" "$2"; exit 1; }
}

# prints PATTERN PROGRAM ARGUMENTS...
prints() {
  local output
  output=$("${@:2}")
  expect "$1" "$output"
}

# refuses PATTERN PROGRAM ARGUMENTS...
refuses() {
  local output
  if output=$("${@:2}" 2>&1); then echo "should have failed: ${*:2}"; exit 1; fi
  expect "$1" "$output"
}

logging() {
  [[ $(env -u SPOOL_LOG "$1" 2>&1) == 'host: 6' ]]
  [[ $(SPOOL_LOG=debug "$1" 2>/dev/null) == 'host: 6' ]]
  expect 'info.*SIMD target' "$(SPOOL_LOG=info "$1" 2>&1 >/dev/null)"
}

# trains PATTERN PROGRAM ARGUMENTS...: skipped where the data set is not installed.
trains() {
  refuses 'train-images-idx3-ubyte.*No such file' "$2" --data /nonexistent
  [[ -d /usr/share/datasets/fashion-mnist ]] || exit 77
  prints "$@"
}

# misuse INCLUDE_FOLDER COMPILER...: mistakes that must not compile.
misuse() {
  local compile=("${@:2}" -std=c++20 -fsyntax-only -I "$1" -include spool/spool.hpp -x c++ -)
  local op='struct Op { static constexpr spool::OpInfo info{}; static spool::Expr forward(spool::Expr x) { return x; } };'
  "${compile[@]}" <<<'auto y = spool::fuse([](auto x) { return where(x > 0, x, -x); })(spool::ones({1}));'
  refuses 'use where' "${compile[@]}" <<<'auto y = spool::fuse([](auto x) { return x > 0 ? x : -x; })(spool::ones({1}));'
  refuses 'no_gradient' "${compile[@]}" <<<"$op auto y = spool::elementwise<Op>(spool::ones({1}));"
  refuses 'bool' "${compile[@]}" <<<'bool b = spool::ones({1}) > 0;'
}

"$@"
