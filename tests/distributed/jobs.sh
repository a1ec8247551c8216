#!/usr/bin/env bash
# Checks jobs of several ranks on this host: HAS_MPI=true jobs.sh CHECK ARGUMENTS...
set -euo pipefail
source "$(dirname "$0")/../../scripts/ranks.sh"
export OMP_WAIT_POLICY=passive
unset OMP_NUM_THREADS
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

skip() { echo "skipped: $1"; exit 77; }

needs_mpi() {
  [[ $HAS_MPI == true ]] || skip "this build has no MPI"
  [[ $(mpirun --version 2>&1) == *'Open MPI'* ]] || skip "there is no mpirun of Open MPI"
}

# on COUNT PROGRAM ARGUMENTS...: a job that hangs ends with status 124.
on() { timeout -k 10 200 "${local_mpirun[@]}" -n "$@"; }

# ends well|badly PATTERN COMMAND...
ends() {
  local output status=0 outcome=badly
  output=$("${@:3}" 2>&1) || status=$?
  ((status != 0)) || outcome=well
  ((status != 124)) || outcome=never
  [[ $outcome == "$1" ]] && grep -Eq -- "$2" <<<"$output" && return
  printf '%s\nshould end %s with /%s/, and ended %s with:\n%s\n' "${*:3}" "$1" "$2" "$outcome" "$output"
  exit 1
}

alone() { "$1"; }

wrong_launcher() {
  local cause='built without MPI'
  [[ $HAS_MPI == false ]] || cause='MPI sees one'
  # As a launcher of another MPI would. Open MPI then starts no daemon, and opens no socket.
  ends badly "started 2 ranks.*$cause" env PMI_SIZE=2 OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self "$1" threads
}

# suite COUNT DEVICE RUNNER ARGUMENTS...
suite() {
  needs_mpi
  export SPOOL_TEST_DEVICE=$2
  [[ $("$3" --list-tags) != skipped* ]] || skip "there is no device $2"
  ends well 'All tests passed' on "$1" "${@:3}"
}

# emulated CASE EMULATOR RUNNER: two ranks, on emulated GPUs.
emulated() {
  needs_mpi
  export SPOOL_TEST_DEVICE=emulated SPOOL_LOG=warn CUDA_EMULATOR_COUNTS=1 CUDA_EMULATOR_DEVICES=2
  case $1 in
    one_gpu) CUDA_EMULATOR_DEVICES=1 ends well 'All tests passed' on 2 "${@:2}" ;;
    nccl) ends well 'NCCL calls: [1-9]' on 2 "${@:2}" ;;
    slices) CUDA_EMULATOR_SLICES=1 ends well 'ranks share a GPU' on 2 "${@:2}" 'ranks are numbered*' ;;
    broken_network) CUDA_EMULATOR_NCCL_FAILS_AT=2 ends well 'All tests passed' on 2 "${@:2}" '[broken-network]' ;;
  esac
}

one_task() {
  needs_mpi
  ends well '^1 rank, MPI not started$' env SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=1 "$1" passive
}

resuming() {
  needs_mpi
  on 2 "$1" train "$folder/moved" 4
  on 3 "$1" train "$folder/moved" 8
  "$1" train "$folder/moved" 10
  on 2 "$1" train "$folder/moved" 13
  ends well 'step 13 matches one process' "$1" verify "$folder/moved"

  on 3 "$1" train "$folder/straight" 9 noise
  on 3 "$1" train "$folder/stopped" 4 noise
  on 3 "$1" train "$folder/stopped" 9 noise
  cmp "$folder/straight" "$folder/stopped"
}

failures() {
  needs_mpi
  ends badly 'models differ: rank 0 has parameter 0.weight, float64 \(8, 4\), where rank 1 has' on 2 "$1" differ
  local rank fault pattern
  for rank in 0 1; do
    while read -r fault pattern; do
      ends badly "$pattern" on 2 "$1" train "$folder/$fault$rank" 1000000 "$fault" "$rank" </dev/null
      ends well 'matches one process' "$1" verify "$folder/$fault$rank"
    done <<'END'
throw error: a planned fault
uncaught what.*a planned fault
return out of step.*the end of the program
kill signal 9
END
  done
}

threads() {
  needs_mpi
  local cores first
  cores=$(nproc)
  first=$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
  ends well "^threads: $cores$" "$1" threads
  ends well "^threads: $cores$" on 1 "$1" threads
  ends well "^threads:( $((cores > 1 ? cores / 2 : 1))){2}$" on 2 "$1" threads
  ends well '^threads: 5 5$' on 2 env OMP_NUM_THREADS=5 "$1" threads
  ends well '^threads: 1 1$' on 2 taskset -c "$first" "$1" threads
}

host_program() {
  needs_mpi
  ends well 'sums 3 and 3, then .*finalized' on 2 "$1" single
  ends well 'sums 3 and 3, then .*finalized' on 2 "$1" multiple
  ends well 'MPI ends on its own thread' on 2 "$1" passive
  ends badly 'spool::Error: distributed: broadcast failed in MPI: MPI_ERR_OTHER' on 2 "$1" faulty
}

trains() {
  needs_mpi
  ends badly 'train-images-idx3-ubyte.*No such file' on 2 "$1" --data /nonexistent
  [[ -d /usr/share/datasets/fashion-mnist ]] || skip "Fashion-MNIST is not installed"
  ends well '^test accuracy 0\.(88|89|9)' on 2 "$1"
}

"$@"
