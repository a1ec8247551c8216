project(
  'spool',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
public_include = include_directories('include')

subdir('src')

spool_dep = declare_dependency(include_directories: public_include, link_with: spool_library)
meson.override_dependency('spool', spool_dep)

install_subdir('include/spool', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  spool_library,
  description: 'Eager tensors with automatic differentiation, for C++20',
)

if get_option('examples')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
if not meson.is_subproject()
  subdir('benchmarks')
endif
