catch2 = dependency('catch2', include_type: 'system')

# Each file is a suite. Those in the first list run on every device and SIMD target.
kernel_suites = ['accuracy', 'cases', 'elementwise', 'fuse', 'indexing', 'ordering', 'structured', 'tensor']
device_suites = ['capture', 'registry']
host_suites = ['reference'] + (has_cuda ? ['codegen'] : [])
slow_suites = ['large']
# These run on the stand-in GPU as well.
captured_suites = ['capture']
foreach folder : ['io', 'learning', 'tape']
  subdir(folder)
endforeach

test_sources = files(
  'main.cpp',
  'support/host_gpu.cpp',
  'support/op_rows.cpp',
  'support/op_table.cpp',
  'support/setup.cpp',
  'support/testing.cpp',
)
foreach name : kernel_suites + device_suites + host_suites + slow_suites
  test_sources += files(name + '.cpp')
endforeach

# It links the library's objects, to reach what the library does not export.
runner = executable(
  'spool_tests',
  test_sources,
  objects: [spool_library.extract_all_objects(recursive: false), objects],
  include_directories: [public_include, private_include],
  dependencies: [libraries, catch2, dependency('dl')],
  cpp_args: '-DSPOOL_HOST_COMPILER="@0@"'.format(' '.join(cpp.cmd_array())),
  override_options: ['optimization=0'],
  link_language: 'cpp',
)

runs = [['cpu', {}, device_suites + host_suites]]
foreach target : host_machine.cpu_family() == 'aarch64' ? ['neon'] : ['avx512', 'avx2', 'baseline']
  runs += [[target, {'SPOOL_SIMD': target}, kernel_suites]]
endforeach
runs += [
  ['host-gpu', {'SPOOL_TEST_DEVICE': 'host-gpu'}, captured_suites],
  ['cuda', {'SPOOL_TEST_DEVICE': 'cuda'}, kernel_suites + device_suites],
  ['slow', {}, slow_suites],
  ['slow-cuda', {'SPOOL_TEST_DEVICE': 'cuda'}, slow_suites],
]
foreach run : runs
  foreach name : run[2]
    # Tests run side by side, so a waiting thread must give up its core.
    test(name, runner, args: ['-#', '[#@0@]'.format(name.split('/')[-1])], suite: run[0], env: run[1] + {'OMP_WAIT_POLICY': 'passive', 'SPOOL_SOURCE_DIR': meson.project_source_root()}, timeout: 1200)
  endforeach
endforeach

subdir('distributed')
subdir('programs')

# For the scripts in peers/, which are no part of the tests.
executable('probe', 'peers/probe.cpp', dependencies: spool_dep, build_by_default: false)
executable('train', 'peers/train.cpp', dependencies: [spool_dep, json], build_by_default: false)
