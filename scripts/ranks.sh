# What the scripts and tests that start several ranks share. Source it from bash.

mpi_packages=(libopenmpi-dev openmpi-bin)

# configure_with_mpi OPTION...: as "configure" of common.sh. Changing the option makes a build
# folder that is older than MPI look for it again.
configure_with_mpi() {
  # A folder that is older than the option learns of it by regenerating.
  [[ ! -f $build/build.ninja ]] || PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin ninja -C "$build" build.ninja >/dev/null || true
  local choice=auto
  ! command -v mpicc >/dev/null || choice=enabled
  configure "-Dmpi=$choice" "$@"
}

# Open MPI's mpirun for this host alone, to be followed by: -n COUNT PROGRAM ARGUMENTS...
# The ranks are not bound, so Spool divides all the cores between them. They talk through shared
# memory, without the direct copies that containers forbid.
local_mpirun=(
  env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
  OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
  OMPI_MCA_oob_tcp_if_include=lo mpirun --host localhost --oversubscribe --bind-to none
)
