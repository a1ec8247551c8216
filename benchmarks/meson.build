executable('bench_spool', 'spool.cpp', dependencies: spool_dep, build_by_default: false)
executable('bench_mapping', 'mapping.cpp', dependencies: spool_dep, build_by_default: false)
executable('bench_ranks', 'ranks.cpp', dependencies: spool_dep, build_by_default: false)
executable(
  'bench_by_hand',
  'by_hand.cpp',
  cpp_args: ['-march=native', '-ffast-math'] + cpp.get_supported_arguments('-mprefer-vector-width=512'),
  dependencies: dependency('openmp'),
  build_by_default: false,
)

libtorch = get_option('libtorch')
if libtorch != ''
  torch_libraries = [cpp.find_library('torch', dirs: libtorch / 'lib')]
  foreach name : ['torch_cpu', 'c10', 'torch_cuda', 'c10_cuda']
    torch_libraries += cpp.find_library(name, dirs: libtorch / 'lib', required: false)
  endforeach
  executable(
    'bench_libtorch',
    'libtorch.cpp',
    cpp_args: ['-isystem' + libtorch / 'include', '-isystem' + libtorch / 'include/torch/csrc/api/include'],
    dependencies: torch_libraries,
    # Its CUDA half registers itself on loading, and nothing refers to it.
    override_options: ['b_asneeded=false', 'b_lundef=false'],
    link_args: '-Wl,--allow-shlib-undefined',
    build_rpath: libtorch / 'lib',
    build_by_default: false,
  )
endif
