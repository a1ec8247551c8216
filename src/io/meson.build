libraries += dependency('libzip', include_type: 'system')
cpp.has_header('dlpack/dlpack.h', required: true)

sources += files(
  'checkpoint.cpp',
  'dlpack.cpp',
  'files.cpp',
  'idx.cpp',
  'npy.cpp',
  'npz.cpp',
  'replacement.cpp',
  'safetensors.cpp',
  'source.cpp',
  'widening.cpp',
  'zip_names.cpp',
)
