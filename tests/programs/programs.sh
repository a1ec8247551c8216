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
  expect 'on tiles, as SPOOL_JIT is 0' "$(SPOOL_JIT=0 SPOOL_LOG=info "$1" 2>&1)"
  expect 'on tiles, as (there is no LLVM|this SIMD)' "$(SPOOL_JIT=always SPOOL_LLVM=absent.so SPOOL_LOG=info "$1" 2>&1)"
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
  local loss
  for loss in '[](auto x) { return sum(matmul(x, x)); }' '[](auto x) { return sum(softmax(x, 1)); }' \
    '[](const spool::Tensor& x) { return x.sum(); }'; do
    "${compile[@]}" <<<"auto y = spool::value_and_grad(spool::fuse($loss))(spool::ones({1, 1}));" 2>errors || true
    grep 'error.*with vjp' errors
    [[ $(grep -c 'error:' errors) == 1 ]]
  done
}

# macros INCLUDE_FOLDER COMPILER...: the headers compile after those that define short macros.
macros() {
  local compile=("${@:2}" -std=gnu++20 -fsyntax-only -I "$1" -x c++ -) header includes=
  for header in complex.h termios.h sys/ioctl.h sys/param.h sys/sysmacros.h X11/Xutil.h curses.h term.h; do
    "${compile[@]}" <<<"#include <$header>" 2>/dev/null || { echo "skipped: there is no $header"; exit 77; }
    includes+="#include <$header>"$'\n'
  done
  for header in "$1"/spool/*.hpp; do includes+="#include \"$header\""$'\n'; done
  "${compile[@]}" <<<"$includes"
}

# manual PAGE PATTERN LIBRARY INCLUDE_FOLDER COMPILER...: the page's C++ code is one program.
manual() {
  sed -n '/^```cpp/,/^```$/{/^```/!p}' "$1" >page.cpp
  "${@:5}" -std=c++20 -Wall -Wextra -Werror -I "$4" page.cpp "$3" "-Wl,-rpath,${3%/*}" -o page
  prints "$2" ./page
}

# cnn PROGRAM: one epoch, and runs that are resumed from it.
cnn() {
  trains '^test accuracy 0\.(8[7-9]|9)' "$1" --epochs 1
  refuses 'No such file' "$1" --resume --checkpoint missing.safetensors
  prints '^test accuracy 0\.(8[7-9]|9)' "$1" --epochs 1 --resume --curve loss.svg
  expect "<polyline .* points='[0-9.]+,[0-9.]+ " "$(cat loss.svg)"
  prints '^epoch  2 ' "$1" --epochs 2 --batch 512 --resume
  refuses '^error: cannot write nowhere/loss.svg' "$1" --curve nowhere/loss.svg --checkpoint new.safetensors
  [[ ! -e new.safetensors ]]
}

# fit PROGRAM: each estimate is within four standard errors of the truth, and the plot has the data.
fit() {
  local output
  output=$("$1" --points 500)
  expect 'as the (gradient|change) is small' "$output"
  [[ $(awk 'NF == 4 && $3 > 0 && $3 < 0.05 && ($2 - $4) ^ 2 < 16 * $3 ^ 2' <<<"$output" | wc -l) == 5 ]]
  [[ $(grep -c '<circle' fit.svg) == 500 ]]
  refuses 'cannot write nowhere/fit.svg' "$1" --plot nowhere/fit.svg
}

# gpt PROGRAM: it learns a text, however that was saved, and a killed run resumes to the same end.
gpt() {
  local run=("$1" --layers 1 --width 32 --context 16 --steps 1000 --temperature 0 --length 24 --prompt 'the q')
  for _ in {1..20}; do echo 'the quick brown fox jumps'; done >plain.txt
  prints '^the quick brown fox jumps$' "${run[@]}" plain.txt --checkpoint whole.safetensors
  { printf '\xEF\xBB\xBF'; sed 's/$/\r/' plain.txt; } >windows.txt
  "${run[@]}" windows.txt >/dev/null &
  while [[ ! -f gpt.checkpoint.safetensors ]] && kill -0 $!; do sleep 0.01; done
  kill -KILL $! || true
  wait || true
  "${run[@]}" windows.txt --resume >/dev/null
  cmp whole.safetensors gpt.checkpoint.safetensors
  refuses 'number of heads' "${run[@]}" plain.txt --resume --heads 2
  refuses 'cannot write nowhere/run' "${run[@]}" plain.txt --checkpoint nowhere/run
  iconv -t UTF-16 plain.txt >wide.txt
  refuses 'wide.txt is UTF-16' "${run[@]}" wide.txt
}

# gpt2 PROGRAM FIXTURE_WRITER: it scores, fine-tunes and saves a tiny model in the published form.
gpt2() {
  "$2"
  local run=("$1" --model . --tokens ids.npy) tuned
  prints '^loss 2\.[0-9]+  perplexity' "${run[@]}"
  tuned=$("${run[@]}" --steps 100 --lr 0.01 --save model.safetensors | tail -n 1)
  expect '^loss 0\.' "$tuned"
  [[ $("${run[@]}") == "$tuned" ]]
  refuses 'need --steps' "${run[@]}" --resume
  refuses 'must end in' "${run[@]}" --steps 100 --save model.bin
  refuses 'cannot write nowhere/a.npy' "${run[@]}" --steps 100 --logits nowhere/a.npy
  refuses 'cannot open nowhere/config.json' "$1" --model nowhere --tokens ids.npy
  printf '\xef\xbb\xbfab ab 11' >text
  prints '^loss [0-9]' "$1" --model . --text text
  refuses 'either --text or --tokens' "$1" --model .
}

# llama PROGRAM FIXTURE_WRITER: it tokenizes, and decodes with its cache, a tiny model in shards.
llama() {
  "$2"
  local run=("$1" --model llama) greedy=(--ids --length 12 ab)
  prints '^6 2 6 7 2 3 3 9 10 0 [0-9]+ $' "${run[@]}" --ids --length 1 'ab ab a 11é<|im_start|>a'
  prints '^ab é' "${run[@]}" --length 1 <<<'ab é'
  [[ $("${run[@]}" "${greedy[@]}" --temperature 0) == "$(<llama/greedy)" ]]
  [[ $("${run[@]}" "${greedy[@]}" --temperature 5 --top-p 0) == "$(<llama/greedy)" ]]
  [[ $("${run[@]}" "${greedy[@]}" --temperature 5 --top-p 1) != "$(<llama/greedy)" ]]
  prints '^6( [0-9]+){31} $' "${run[@]}" --ids --dtype bfloat16 ab
  refuses 'UTF-8' "${run[@]}" $'a\xff'
  refuses 'has 0 tokens' "${run[@]}" </dev/null
  rm llama/model-00002-of-00002.safetensors
  refuses 'has no index, and 1' "${run[@]}" ab
}

# finetune PROGRAM FIXTURE_WRITER: a narrow ResNet with random weights learns little until it thaws.
finetune() {
  "$2"
  refuses 'no tensor named "(conv1|fc).weight"' "$1" --model .
  [[ -d /usr/share/datasets/fashion-mnist ]] || exit 77
  local output
  output=$("$1" --model resnet --images 6000 --size 33 --lr 0.01)
  expect '^frozen: test accuracy 0\.[0-5]' "$output"
  expect '^whole: test accuracy 0\.[6-9]' "$output"
}

# Checks run in a folder of their own, so paths among the arguments must be absolute.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
"$@"
