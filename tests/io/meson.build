host_suites += ['io/atomic_saves', 'io/foreign', 'io/huge_claims', 'io/idx', 'io/numpy', 'io/safetensors']
io_suites = ['io/dlpack', 'io/resume', 'io/round_trips']
device_suites += io_suites

configure_file(
  output: 'fixtures.hpp',
  configuration: {'SPOOL_FIXTURES': '"@0@"'.format(meson.current_source_dir() / 'fixtures')},
)

# For peers/files.py and peers/optimizers.py, which are no part of the tests.
shared_module('files_probe', '../peers/files_probe.cpp', dependencies: spool_dep, build_by_default: false)
executable(
  'optimizers_probe',
  '../peers/optimizers_probe.cpp',
  dependencies: [spool_dep, dependency('nlohmann_json', include_type: 'system')],
  build_by_default: false,
)
