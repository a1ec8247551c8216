private_include = include_directories('.')

spdlog = dependency('spdlog', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
openblas = dependency('openblas', include_type: 'system')
# Debian's oneDNN has no pkg-config file, and its CMake file demands OpenCL's headers.
libraries = [
  cpp.find_library('dnnl', has_headers: 'dnnl.h'),
  dependency('libhwy', include_type: 'system'),
  dependency('libhwy-contrib', include_type: 'system'),
  # It is loaded on first use.
  openblas.partial_dependency(compile_args: true, includes: true),
  dependency('libzip', include_type: 'system'),
  dependency('dl'),
  dependency('openmp'),
  dependency('sleef'),
  json,
  spdlog,
  dependency('threads'),
  dependency('zlib'),
]
configure_file(
  output: 'openblas_folder.hpp',
  configuration: {
    'SPOOL_OPENBLAS_FOLDER': '"@0@"'.format(openblas.get_variable(pkgconfig: 'libdir', default_value: '')),
  },
)
foreach header : ['boost/hana/version.hpp', 'dlpack/dlpack.h', 'Random123/philox.h']
  cpp.has_header(header, required: true)
endforeach

sources = files(
  'backend/backend.cpp',
  'backend/cpu/attention.cpp',
  'backend/cpu/attention_loops.cpp',
  'backend/cpu/blas.cpp',
  'backend/cpu/blocks.cpp',
  'backend/cpu/convolution.cpp',
  'backend/cpu/cpu_backend.cpp',
  'backend/cpu/fill.cpp',
  'backend/cpu/fold_loops.cpp',
  'backend/cpu/headroom.cpp',
  'backend/cpu/index.cpp',
  'backend/cpu/jit/access.cpp',
  'backend/cpu/jit/executable.cpp',
  'backend/cpu/jit/formulas.cpp',
  'backend/cpu/jit/ir.cpp',
  'backend/cpu/jit/jit.cpp',
  'backend/cpu/jit/llvm.cpp',
  'backend/cpu/jit/primitives.cpp',
  'backend/cpu/jit/tile_function.cpp',
  'backend/cpu/libraries.cpp',
  'backend/cpu/loops.cpp',
  'backend/cpu/map.cpp',
  'backend/cpu/math_loops.cpp',
  'backend/cpu/matmul.cpp',
  'backend/cpu/order.cpp',
  'backend/cpu/plain_products.cpp',
  'backend/cpu/pool.cpp',
  'backend/cpu/pool_loops.cpp',
  'backend/cpu/product_loops.cpp',
  'backend/cpu/random_loops.cpp',
  'backend/cpu/reduce.cpp',
  'backend/cpu/scan.cpp',
  'backend/cpu/schedule.cpp',
  'backend/cpu/staged_images.cpp',
  'backend/cpu/sum_order.cpp',
  'backend/cpu/team.cpp',
  'backend/cpu/tiling.cpp',
  'backend/cpu/totals.cpp',
  'backend/cpu/widened_products.cpp',
  'backend/fusion/backlog.cpp',
  'backend/fusion/deferral.cpp',
  'backend/fusion/plan.cpp',
  'backend/fusion/splice.cpp',
  'backend/fusion/window.cpp',
  'backend/split.cpp',
  'core/allocator.cpp',
  'core/device.cpp',
  'core/dtype.cpp',
  'core/fork.cpp',
  'core/iteration.cpp',
  'core/log.cpp',
  'core/observer.cpp',
  'core/pool.cpp',
  'core/shape.cpp',
  'core/storage.cpp',
  'core/view.cpp',
  'data/batches.cpp',
  'dispatch/apply.cpp',
  'dispatch/autocast.cpp',
  'dispatch/dispatch.cpp',
  'dispatch/evaluate.cpp',
  'dispatch/fuse.cpp',
  'dispatch/pieces.cpp',
  'dispatch/recent_kernels.cpp',
  'dispatch/transfer.cpp',
  'io/checkpoint.cpp',
  'io/dlpack.cpp',
  'io/files.cpp',
  'io/idx.cpp',
  'io/npy.cpp',
  'io/npz.cpp',
  'io/replacement.cpp',
  'io/safetensors.cpp',
  'io/source.cpp',
  'io/widening.cpp',
  'io/zip_names.cpp',
  'nn/init.cpp',
  'nn/layers.cpp',
  'nn/module.cpp',
  'nn/state_dict.cpp',
  'nn/variables.cpp',
  'ops/attention.cpp',
  'ops/convolution.cpp',
  'ops/elementwise/table.cpp',
  'ops/factories.cpp',
  'ops/indexing.cpp',
  'ops/losses.cpp',
  'ops/masks.cpp',
  'ops/matmul.cpp',
  'ops/methods.cpp',
  'ops/normalization.cpp',
  'ops/ordering.cpp',
  'ops/paddle.cpp',
  'ops/pooling.cpp',
  'ops/print.cpp',
  'ops/random.cpp',
  'ops/rearrange.cpp',
  'ops/reduction.cpp',
  'ops/registry.cpp',
  'ops/segments.cpp',
  'ops/softmax.cpp',
  'ops/statistics.cpp',
  'ops/views.cpp',
  'ops/windows.cpp',
  'optim/clip.cpp',
  'optim/lbfgs.cpp',
  'optim/line_search.cpp',
  'optim/optimizer.cpp',
  'optim/rules.cpp',
  'optim/saved_state.cpp',
  'optim/schedules.cpp',
  'program/folds.cpp',
  'program/graph.cpp',
  'program/kernel.cpp',
  'program/lower.cpp',
  'program/program.cpp',
  'program/stages.cpp',
  'program/trace.cpp',
  'tape/hooks.cpp',
  'tape/leaf.cpp',
  'tape/node.cpp',
  'tape/pass.cpp',
  'tape/tensor.cpp',
  'tape/view_history.cpp',
  'transforms/anomaly.cpp',
  'transforms/capture.cpp',
  'transforms/checkpoint.cpp',
  'transforms/custom_function.cpp',
  'transforms/dot.cpp',
  'transforms/fusion_log.cpp',
  'transforms/gradcheck.cpp',
  'transforms/listeners.cpp',
  'transforms/products.cpp',
  'transforms/profiler.cpp',
  'transforms/provenance.cpp',
  'transforms/recipe.cpp',
  'transforms/segment.cpp',
  'transforms/snapshot.cpp',
)

# With no contraction a fused kernel rounds as its ops do one by one. The other flags
# change no result.
library_args = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fno-plt', '-funroll-loops']

# Clang warns of each `omp simd` loop that a target has no vectors for.
library_args += cpp.get_supported_arguments('-Wno-pass-failed')
objects = []
has_cuda = add_languages('cuda', required: get_option('cuda'), native: false)
if has_cuda
  subdir('backend/cuda')
else
  sources += files('backend/no_cuda.cpp')
endif

subdir('distributed')

# A parent project's default is a debug build, in which kernels would be many times slower.
library_options = meson.is_subproject() ? ['optimization=3'] : []
release = meson.project_version().split('.')
spool_library = library(
  'spool',
  sources,
  objects: objects,
  link_language: 'cpp',
  include_directories: [public_include, private_include],
  dependencies: libraries,
  cpp_args: library_args,
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  override_options: library_options,
  gnu_symbol_visibility: 'inlineshidden',
  version: meson.project_version(),
  # Releases keep source compatibility, not the binary interface.
  soversion: '.'.join([release[0], release[1]]),
  install: true,
)
