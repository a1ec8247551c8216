# Each file here runs on every rank of a job, so they have a runner of their own.
rank_runner = executable(
  'rank_tests',
  'collectives.cpp',
  'data_parallel.cpp',
  objects: [
    runner.extract_objects('main.cpp', 'support/setup.cpp', 'support/testing.cpp'),
    spool_library.extract_all_objects(recursive: false),
    objects,
  ],
  include_directories: [public_include, private_include, include_directories('..')],
  dependencies: [libraries, catch2, dependency('dl')],
  override_options: ['optimization=0'],
  link_language: 'cpp',
)
job = executable('job', 'job.cpp', dependencies: spool_dep, override_options: ['optimization=0'])
mpi_host = job
if mpi.found()
  mpi_host = executable('mpi_host', 'mpi_host.cpp', dependencies: [spool_dep, mpi], cpp_args: mpi_args, export_dynamic: true, link_language: 'cpp', override_options: ['optimization=0'])
endif

# Each row is a suite, a name, and the arguments of jobs.sh.
job_checks = [
  ['ranks', 'no launcher', ['alone', rank_runner]],
  ['ranks', 'wrong launcher', ['wrong_launcher', job]],
  ['ranks', 'one task', ['one_task', mpi_host]],
  ['ranks', 'two ranks', ['suite', '2', 'cpu', rank_runner]],
  ['ranks', 'three ranks', ['suite', '3', 'cpu', rank_runner]],
  ['ranks', 'resuming', ['resuming', job]],
  ['ranks', 'failures', ['failures', job]],
  ['ranks', 'threads', ['threads', job]],
  ['ranks', 'host program', ['host_program', mpi_host]],
  ['cuda', 'two ranks', ['suite', '2', 'cuda', rank_runner]],
  ['slow', 'two ranks', ['suite', '2', 'cpu', rank_runner, '[large]']],
]
if emulates
  job_checks += [['emulated', 'two ranks on one GPU', ['emulated', 'one_gpu', emulate.full_path(), rank_runner]]]
  foreach check : has_nccl ? ['nccl', 'slices', 'broken_network'] : []
    job_checks += [['emulated', 'two ranks: ' + check, ['emulated', check, emulate.full_path(), rank_runner]]]
  endforeach
endif
if get_option('examples')
  job_checks += [['programs', 'data_parallel', ['trains', examples['data_parallel']]]]
endif
jobs = find_program('jobs.sh')
foreach check : job_checks
  test(check[1], jobs, args: check[2], suite: check[0], env: {'HAS_MPI': mpi.found().to_string()}, is_parallel: false, timeout: 600)
endforeach
