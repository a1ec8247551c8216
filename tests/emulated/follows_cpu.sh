#!/usr/bin/env bash
# follows_cpu.sh EMULATOR MLP ARGUMENTS...: 100 steps on Fashion-MNIST have the CPU's losses.
set -euo pipefail
[[ -d /usr/share/datasets/fashion-mnist ]] || exit 77
losses() { "$@" --epochs 1 --images 12800 --print-steps | sed -n 's/^step loss //p'; }

on_cpu=$(losses "$2" --device cpu)
emulated=$(losses "$@" --device cuda)
paste <(echo "$on_cpu") <(echo "$emulated") | awk '
  { gap = $1 > $2 ? $1 - $2 : $2 - $1; if (gap > widest) widest = gap }
  $2 !~ /^[0-9.]+$/ || gap > 0.005 { print "step " NR ": " $1 " on the CPU, " $2 " emulated"; wrong = 1 }
  END { print NR " steps, last loss " $2 ", widest gap " widest; exit wrong || NR != 100 || $2 > 0.7 }'
