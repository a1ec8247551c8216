architectures = get_option('cuda-arch')
if architectures == ''
  nvidia_smi = find_program('nvidia-smi', required: false)
  architectures = '80'
  if nvidia_smi.found()
    query = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
    if query.returncode() == 0
      architectures = ','.join(query.stdout().replace('.', '').split())
    endif
  endif
endif

# Meson 1.0 has no cuda_std=c++20. PTX goes in too, so that newer GPUs can run the kernels.
nvcc_args = ['-std=c++20', '--expt-relaxed-constexpr', '--fmad=false', '-Xcompiler=-fvisibility=hidden']
foreach each : architectures.replace('sm_', '').split(',')
  flag = '-gencode=arch=compute_@0@,code=[sm_@0@,compute_@0@]'.format(each)
  if flag not in nvcc_args
    nvcc_args += flag
  endif
endforeach

cuda_dep = dependency('cuda', version: '>=12.8', modules: ['cudart', 'cublas', 'nvrtc'], include_type: 'system')
libraries += [cuda_dep, dependency('dl')]

fs = import('fs')
configure_file(
  input: 'embedded.hpp.in',
  output: 'embedded.hpp',
  configuration: {'TEXT': fs.read('../prelude.hpp') + fs.read('generated.cuh')},
)

# A library of their own, so that the C++ compiler and not nvcc links Spool.
cuda_kernels = static_library(
  'spool_cuda_kernels',
  'fill.cu',
  'index.cu',
  'pool.cu',
  'reduce.cu',
  'scan.cu',
  'sort.cu',
  'transform.cu',
  include_directories: [public_include, private_include],
  cuda_args: nvcc_args,
  pic: true,
  build_by_default: false,
)
objects += cuda_kernels.extract_all_objects(recursive: false)
sources += files('blas.cpp', 'codegen.cpp', 'compiler.cpp', 'cuda_backend.cpp', 'map.cpp')

# Without cuDNN, convolution goes through cuBLAS.
cudnn = dependency('cuda', modules: ['cudnn'], include_type: 'system', required: false)
library_args += '-DSPOOL_HAS_CUDNN=@0@'.format(cudnn.found().to_int())
if cudnn.found()
  libraries += cudnn
  sources += files('cudnn.cpp')
endif
