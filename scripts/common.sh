# What the scripts share: installing packages, and configuring a build. Source it from bash.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${SPOOL_BUILD_DIR:-$root/build}

library_packages=(
  g++ meson ninja-build pkg-config libboost-dev libspdlog-dev libhwy-dev libsleef-dev libdnnl-dev
  libopenblas-openmp-dev librandom123-dev zlib1g-dev libzip-dev nlohmann-json3-dev libdlpack-dev
  libcli11-dev libpcre2-dev libllvm14
)

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here. The build needs your system's equivalents of: $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2; exit 1; }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2 || echo "Going on with the package lists as they are." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Prints Meson's value for the option "cuda". With nvcc it is on if there is a GPU, and in CI. It is
# tried if the script has set "emulates", or the build folder has had it.
cuda_choice() {
  local has_gpu=false
  nvidia-smi -L 2>/dev/null | grep -q '^GPU' && has_gpu=true
  if ! command -v nvcc >/dev/null; then
    [[ $has_gpu == false ]] || echo "There is a GPU but no nvcc, so this build is for the CPU only." >&2
    echo disabled
  elif [[ $has_gpu == true || -n ${CI:-} ]]; then
    echo enabled
  elif [[ -n ${emulates:-} || -d $build/src/backend/cuda ]]; then
    echo auto
  else
    echo disabled
  fi
}

# configure OPTION...: sets up the build folder, or changes its options. Quiet unless it fails.
configure() {
  local output cuda
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  cuda=$(cuda_choice)
  if [[ -f $build/build.ninja ]]; then
    output=$(meson configure "$build" "-Dcuda=$cuda" "$@" 2>&1)
  else
    output=$(meson setup "$build" "$root" "-Dcuda=$cuda" -Dtests=false "$@" 2>&1)
  fi || { echo "$output" >&2; exit 1; }
}
