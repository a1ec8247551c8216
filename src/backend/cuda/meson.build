fs = import('fs')
nvcc = meson.get_compiler('cuda')

# CUB's DeviceTransform came with 12.9.
if nvcc.version().version_compare('<12.9')
  problem = 'the CUDA back end needs CUDA 12.9 or later, and nvcc is ' + nvcc.version()
  assert(not get_option('cuda').enabled(), problem)
  warning(problem)
  has_cuda = false
  sources += files('../no_cuda.cpp')
  subdir_done()
endif
nvcc_program = find_program(nvcc.cmd_array()[-1])
toolkit = fs.parent(fs.parent(nvcc_program.full_path()))

known_architectures = run_command(nvcc_program, '--list-gpu-code', check: true).stdout().replace('sm_', '').split()
nvidia_smi = find_program('nvidia-smi', required: false)
gpus = []
if nvidia_smi.found()
  query = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
  gpus = query.returncode() == 0 ? query.stdout().replace('.', '').split() : []
endif

architectures = get_option('cuda-arch').replace('sm_', '').replace(',', ' ').split()
foreach each : architectures
  assert(each.strip('af') in known_architectures, 'cuda-arch has @0@, and this nvcc compiles for @1@'.format(each, ', '.join(known_architectures)))
endforeach
foreach gpu : architectures == [] ? gpus : []
  # The driver compiles the PTX of an earlier architecture for a GPU that nvcc does not know.
  nearest = '0'
  foreach known : known_architectures
    if known.version_compare('<=' + gpu) and known.version_compare('>' + nearest)
      nearest = known
    endif
  endforeach
  if nearest == '0'
    warning('nvcc @0@ compiles for no GPU as old as sm_@1@, so this build will not use it'.format(nvcc.version(), gpu))
  elif nearest not in architectures
    architectures += nearest
  endif
endforeach
if architectures == []
  architectures = ['80', '90']
endif
message('CUDA architectures:', ' '.join(architectures))

# Meson 1.0 has no cuda_std=c++20. PTX goes in too, so that newer GPUs can run the kernels.
nvcc_args = ['-std=c++20', '--expt-relaxed-constexpr', '--extended-lambda', '--fmad=false', '-Xcompiler=-fvisibility=hidden']
foreach each : architectures
  nvcc_args += '-gencode=arch=compute_@0@,code=[sm_@0@,compute_@0@]'.format(each)
endforeach
# In a debug build Meson would pass -G, which turns device optimisation off at any level.
nvcc_options = ['buildtype=release', 'debug=false', 'optimization=3', 'b_sanitize=none']

cuda_dep = dependency('cuda', modules: ['cudart', 'cublas', 'nvrtc'], include_type: 'system')
libraries += [cuda_dep, dependency('dl')]

configure_file(
  input: 'embedded.hpp.in',
  output: 'embedded.hpp',
  configuration: {
    'TEXT': fs.read('../prelude.hpp') + fs.read('generated.cuh'),
    'ATTENTION_ARGUMENTS': fs.read('attention_arguments.hpp'),
    'ATTENTION': fs.read('attention.cuh'),
  },
)

# Libraries of their own, so that the C++ compiler and not nvcc links Spool.
foreach name : ['fill', 'index', 'logits', 'pool', 'random', 'reduce', 'resample', 'scan', 'small_matrices', 'sort', 'transform']
  # Meson 1.0 reads this list of headers but does not ask for it, so an edit would go unnoticed.
  headers = meson.current_build_dir() / 'libspool_cuda_@0@.a.p/@0@.cu.o.d'.format(name)
  objects += static_library(
    'spool_cuda_' + name,
    name + '.cu',
    include_directories: [public_include, private_include],
    cuda_args: nvcc_args + ['-MD', '-MF', headers],
    override_options: nvcc_options,
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false)
endforeach
sources += files(
  'allocator.cpp',
  'attention.cpp',
  'blas.cpp',
  'compiler.cpp',
  'cuda_backend.cpp',
  'devices.cpp',
  'epilogues.cpp',
  'folds.cpp',
  'kernel_call.cpp',
  'map.cpp',
  'passes.cpp',
  'position_writer.cpp',
  'row_writer.cpp',
  'runtime.cpp',
  'segments.cpp',
  'solver.cpp',
  'staging.cpp',
  'writer.cpp',
)

# Without cuDNN, convolution goes through cuBLAS. Version 9 deprecates the calls that Spool makes,
# so a later one may lack them.
cudnn = dependency('cuda', modules: ['cudnn'], include_type: 'system', required: false)
has_cudnn = cudnn.found()
foreach pass : ['Forward', 'BackwardData', 'BackwardFilter']
  foreach call : ['cudnnConvolution@0@', 'cudnnGetConvolution@0@Algorithm_v7']
    has_cudnn = has_cudnn and cpp.has_function(call.format(pass), prefix: '#include <cudnn.h>', dependencies: cudnn)
  endforeach
endforeach
library_args += '-DSPOOL_HAS_CUDNN=@0@'.format(has_cudnn.to_int())
if has_cudnn
  libraries += cudnn
  sources += files('cudnn.cpp')
endif
