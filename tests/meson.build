catch2 = dependency('catch2', include_type: 'system')

# Each file is a suite. Those in the first list run on every device and SIMD target.
kernel_suites = ['cases', 'elementwise', 'folds', 'fuse', 'indexing', 'ordering', 'structured', 'tensor']
device_suites = ['capture', 'linalg', 'own_memory', 'registry', 'subscripts', 'statistics']
host_suites = ['comparisons', 'reference']
gpu_suites = []
slow_suites = ['large']
# These need LLVM, and SPOOL_JIT=always.
compiled_suites = ['machine_code']
test_sources = files(
  'main.cpp',
  'support/allocations.cpp',
  'support/mapping.cpp',
  'support/op_rows.cpp',
  'support/op_table.cpp',
  'support/setup.cpp',
  'support/testing.cpp',
)
foreach folder : ['auto_fusion', 'edges', 'fixtures', 'hardening', 'io', 'learning', 'tape'] + (has_cuda ? ['gpu'] : [])
  subdir(folder)
endforeach

# A sanitizer's build leaves out the suites that would take minutes, or in which it can find nothing.
sanitizers = get_option('b_sanitize')
if sanitizers == 'none'
  kernel_suites += ['accuracy']
  compiled_suites += ['hardening/many_kernels']
else
  slow_suites = []
endif
if sanitizers == 'thread'
  kernel_suites = []
  device_suites = ['auto_fusion/deferring', 'hardening/threads', 'tape/autograd']
  host_suites = []
  compiled_suites = []
endif
foreach name : kernel_suites + device_suites + host_suites + gpu_suites + slow_suites + compiled_suites
  test_sources += files(name + '.cpp')
endforeach

# support/allocations.cpp stands in for these: operator new in three forms, C's allocators and CUDA's.
allocators = ['_Znwm', '_Znam', '_ZnwmSt11align_val_t', 'malloc', 'aligned_alloc', 'mmap64'] + (has_cuda ? ['cudaMalloc'] : [])
exports = cpp.get_linker_id() == 'ld.mold' ? 'exports_mold.map' : 'exports.map'

# It links the library's objects, to reach what the library does not export.
runner = executable(
  'spool_tests',
  test_sources,
  objects: [spool_library.extract_all_objects(recursive: false), objects],
  include_directories: [public_include, private_include, 'support'],
  cpp_pch: 'support/precompiled.hpp',
  dependencies: [libraries, catch2, dependency('dl')],
  cpp_args: '-DSPOOL_HAS_CUDA=@0@'.format(has_cuda.to_int()),
  link_args: [
    '-Wl,--wrap=' + ',--wrap='.join(allocators),
    '-Wl,--version-script=' + meson.current_source_dir() / 'support' / exports,
  ],
  override_options: ['optimization=0'],
  link_language: 'cpp',
)

runs = [['cpu', {}, device_suites + host_suites]]
foreach target : host_machine.cpu_family() == 'aarch64' ? ['neon'] : ['avx512', 'avx2', 'baseline']
  runs += [[target, {'SPOOL_SIMD': target}, kernel_suites]]
endforeach
runs += [
  ['compiled', {'SPOOL_JIT': 'always'}, compiled_suites],
  ['spliced', {'SPOOL_AUTO_FUSION': 'always'}, kernel_suites + device_suites + host_suites],
]
if sanitizers == 'none'
  runs += [['compiled', {'SPOOL_JIT': 'always'}, ['cases', 'edges/extreme_values', 'hardening/float_modes', 'hardening/threads', 'learning/layers']]]
  if host_machine.cpu_family() == 'x86_64'
    runs += [['compiled-avx2', {'SPOOL_JIT': 'always', 'SPOOL_SIMD': 'avx2'}, ['machine_code']]]
  endif
endif
on_gpu = kernel_suites + device_suites + gpu_suites
runs += [
  ['cuda', {'SPOOL_TEST_DEVICE': 'cuda'}, on_gpu + (has_cuda and gpus.length() > 1 ? ['gpu/two_devices'] : [])],
  ['slow', {}, slow_suites],
  ['slow-cuda', {'SPOOL_TEST_DEVICE': 'cuda'}, slow_suites],
]
# Tests run side by side, so a waiting thread must give up its core.
test_env = {'OMP_WAIT_POLICY': 'passive', 'SPOOL_SOURCE_DIR': meson.project_source_root()}
foreach run : runs
  foreach name : run[2]
    test(name, runner, args: ['-#', '[#@0@]'.format(name.split('/')[-1])], suite: run[0], env: run[1] + test_env, timeout: 1200)
  endforeach
endforeach
if has_cuda and sanitizers == 'none'
  # Without the system's list of libraries, only Spool can tell NVRTC where its other half is.
  loader = find_program('ld.so', required: false)
  if loader.found()
    test('gpu/compiler outside the library path', loader, args: ['--inhibit-cache', runner, 'NVRTC gives a cubin*'], suite: 'cpu')
  endif
endif

# The emulator needs kernels that are no newer than the GPU that it plays.
emulates = has_emulator and '80' in architectures
if emulates
  subdir('emulated')
endif

subdir('distributed')
subdir('programs')

# For the scripts in peers/, which are no part of the tests.
executable('nist', 'peers/nist.cpp', dependencies: spool_dep, build_by_default: false)
executable('probe', 'peers/probe.cpp', dependencies: spool_dep, build_by_default: false)
executable('train', 'peers/train.cpp', dependencies: [spool_dep, json], build_by_default: false)
