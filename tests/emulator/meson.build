# Libraries with the names of the toolkit's, which run CUDA programs on the CPU: docs/emulator.md.

toolkit_libraries = fs.is_dir(toolkit / 'lib64') ? toolkit / 'lib64' : toolkit / 'lib'
cuda_major = nvcc.version().split('.')[0]
cuda_headers = cuda_dep.partial_dependency(compile_args: true, includes: true)

# Each has the version in its name, its sources, and what else it needs.
stand_ins = {
  'cudart': [cuda_major, files(
    'memory.cpp',
    'ptx/collective_ops.cpp',
    'ptx/conversion_ops.cpp',
    'ptx/decoder.cpp',
    'ptx/executor.cpp',
    'ptx/integer_ops.cpp',
    'ptx/matrix_ops.cpp',
    'ptx/memory_ops.cpp',
    'ptx/module.cpp',
    'ptx/move_ops.cpp',
    'ptx/real_ops.cpp',
    'runtime/api.cpp',
    'runtime/device_calls.cpp',
    'runtime/graph_calls.cpp',
    'runtime/image.cpp',
    'runtime/kernel_calls.cpp',
    'runtime/memory_calls.cpp',
    'runtime/spills.cpp',
    'runtime/stream.cpp',
    'runtime/stream_calls.cpp',
    'support.cpp',
  ), []],
  'cublas': [cuda_major, files('libraries/cublas.cpp'), []],
  'cublasLt': [cuda_major, files('libraries/cublaslt.cpp'), []],
  'cusolver': [cpp.get_define('CUSOLVER_VER_MAJOR', prefix: '#include <cusolver_common.h>', dependencies: cuda_headers), files('libraries/cusolver.cpp'), []],
  'nvrtc': [cuda_major, files('libraries/nvrtc.cpp'), []],
}
if has_cudnn
  stand_ins += {'cudnn': [cpp.get_define('CUDNN_MAJOR', prefix: '#include <cudnn_version.h>', dependencies: cudnn), files('libraries/cudnn.cpp'), []]}
endif
if has_nccl
  stand_ins += {'nccl': [cpp.get_define('NCCL_MAJOR', prefix: '#include <nccl.h>', dependencies: cuda_dep), files('libraries/nccl.cpp'), [mpi]]}
endif

# Instructions run on this very CPU, in the rounding mode that they name, and integers wrap.
emulator_args = [
  '-march=native', '-ffp-contract=off', '-fno-math-errno', '-fno-semantic-interposition',
  '-fno-strict-aliasing', '-frounding-math', '-fwrapv', '-fno-sanitize=all',
  '-Wno-missing-field-initializers', '-DTOOLKIT_LIBRARIES="@0@"'.format(toolkit_libraries),
  '-DPTXAS="@0@"'.format(toolkit / 'bin/ptxas'),
] + mpi_args
list_calls = find_program('list_calls.sh')
emulator_libraries = []
foreach name, stand_in : stand_ins
  real = toolkit_libraries / 'lib@0@.so'.format(name)
  lacking = []
  if fs.exists(real)
    lacking = custom_target(output: name + '_lacking.cpp', command: [list_calls, real], capture: true)
  endif
  emulator_libraries += shared_library(
    name,
    stand_in[1],
    lacking,
    soversion: stand_in[0],
    dependencies: [cuda_headers, dependency('dl'), stand_in[2]],
    link_with: name == 'cudart' ? [] : emulator_libraries[0],
    cpp_args: emulator_args,
    # The toolkit's symbols have their library's name as their version.
    link_args: ['-Wl,--default-symver,-z,nodelete,-Bsymbolic-functions'],
    override_options: ['optimization=3'],
    build_by_default: get_option('tests'),
  )
endforeach
alias_target('emulator', emulator_libraries)

emulate = find_program(configure_file(input: 'run.in', output: 'run', configuration: {'FOLDER': meson.current_build_dir()}))

if get_option('tests') and get_option('b_sanitize') == 'none'
  self_test = executable(
    'self_test',
    'self_test.cu',
    cuda_args: ['-std=c++20', '-arch=compute_80'] + (has_cudnn ? ['-DWITH_CUDNN'] : []),
    link_with: emulator_libraries,
    link_language: 'cpp',
    override_options: nvcc_options + ['optimization=0', 'warning_level=0'],
  )
  test('self-test', emulate, args: self_test, suite: 'emulator', timeout: 600)
endif
