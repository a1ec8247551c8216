catch2 = dependency('catch2', include_type: 'system')

# Each file is a suite. Those in the first list run on every device and SIMD target.
kernel_suites = ['cases', 'elementwise', 'fuse', 'indexing', 'ordering', 'structured', 'tensor']
device_suites = ['capture', 'registry']
host_suites = ['reference'] + (has_cuda ? ['codegen'] : [])
slow_suites = ['large']
# These run on the stand-in GPU as well.
captured_suites = ['capture']
test_sources = files(
  'main.cpp',
  'support/allocations.cpp',
  'support/host_gpu.cpp',
  'support/op_rows.cpp',
  'support/op_table.cpp',
  'support/setup.cpp',
  'support/testing.cpp',
)
foreach folder : ['hardening', 'io', 'learning', 'tape']
  subdir(folder)
endforeach

# A sanitizer's build leaves out the suites that would take minutes, or in which it can find nothing.
sanitizers = get_option('b_sanitize')
if sanitizers == 'none'
  kernel_suites += ['accuracy']
  captured_suites += ['hardening/out_of_memory']
else
  slow_suites = []
endif
if sanitizers == 'thread'
  kernel_suites = []
  device_suites = ['hardening/threads', 'tape/autograd']
  host_suites = []
  captured_suites = device_suites
endif
foreach name : kernel_suites + device_suites + host_suites + slow_suites
  test_sources += files(name + '.cpp')
endforeach

# support/allocations.cpp stands in for these: operator new in three forms, and C's allocators.
allocators = ['_Znwm', '_Znam', '_ZnwmSt11align_val_t', 'malloc', 'aligned_alloc', 'mmap64']

# It links the library's objects, to reach what the library does not export.
runner = executable(
  'spool_tests',
  test_sources,
  objects: [spool_library.extract_all_objects(recursive: false), objects],
  include_directories: [public_include, private_include, 'support'],
  cpp_pch: 'support/precompiled.hpp',
  dependencies: [libraries, catch2, dependency('dl')],
  cpp_args: '-DSPOOL_HOST_COMPILER="@0@"'.format(' '.join(cpp.cmd_array())),
  link_args: [
    '-Wl,--wrap=' + ',--wrap='.join(allocators),
    '-Wl,--version-script=' + meson.current_source_dir() / 'support/exports.map',
  ],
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
