# MPI's C library: the C++ bindings are deprecated, and would be one more thing to load.
mpi = dependency('', required: false)
if add_languages('c', required: get_option('mpi'), native: false)
  mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
endif
mpi_args = ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']

distributed_sources = files('averager.cpp', 'collectives.cpp', 'cores.cpp', 'data_parallel.cpp', 'world.cpp')
distributed_sources += files(mpi.found() ? 'mpi.cpp' : 'no_mpi.cpp')
distributed_args = library_args + mpi_args
has_nccl = false

if has_cuda and mpi.found()
  # NCCL is in the system's folders, or beside the toolkit.
  nccl = cpp.find_library('nccl', dirs: [toolkit / 'lib64', toolkit / 'lib'], required: false)
  has_nccl = nccl.found() and cpp.has_header_symbol('nccl.h', 'ncclGetLastError', dependencies: cuda_dep)
  if has_nccl
    libraries += nccl  # For its folder: it is loaded on first use, and the linker drops it.
    distributed_sources += files('nccl.cpp')
    distributed_args += '-DSPOOL_WITH_NCCL'
  endif
endif

# A library of their own, so that finding MPI later recompiles only these files.
objects += static_library(
  'spool_distributed',
  distributed_sources,
  include_directories: [public_include, private_include],
  dependencies: [libraries, mpi],
  cpp_args: distributed_args,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: meson.is_subproject() ? ['optimization=3'] : [],
  pic: true,
  build_by_default: false,
).extract_all_objects(recursive: false)
libraries += mpi.partial_dependency(link_args: true, links: true)
