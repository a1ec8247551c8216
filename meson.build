project(
  'spool',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
    'pkgconfig.relocatable=true',
    'catch2:tests=false',
    'catch2:werror=false',
  ],
)

cpp = meson.get_compiler('cpp')
public_include = include_directories('include')

subdir('src')

spool_dep = declare_dependency(include_directories: public_include, link_with: spool_library)
meson.override_dependency('spool', spool_dep)

install_subdir('include/spool', install_dir: get_option('includedir'))
# A program needs none of the dependencies' headers, and only a static Spool needs their libraries.
# Named as dependencies, they would add their compiler flags too.
static_links = []
foreach library : get_option('default_library') == 'shared' ? [] : libraries
  if library.type_name() == 'pkgconfig'
    static_links += run_command('pkg-config', '--libs', library.name(), check: true).stdout().split()
  else
    static_links += library
  endif
endforeach
is_static = get_option('default_library') == 'static'
import('pkgconfig').generate(
  name: 'spool',
  description: 'Eager tensors with automatic differentiation, for C++20',
  libraries: ['-L${libdir}', '-lspool', is_static ? static_links : []],
  libraries_private: is_static ? [] : static_links,
)

# Meson's own helper for the version file needs CMake to be installed.
up_to_prefix = []
foreach folder : get_option('libdir').split('/')
  up_to_prefix += '..'
endforeach
foreach name : ['spoolConfig.cmake', 'spoolConfigVersion.cmake']
  configure_file(
    input: 'src' / name + '.in',
    output: name,
    configuration: {
      'INCLUDE_DIR': '${_spool_lib}' / '/'.join(up_to_prefix) / get_option('includedir'),
      'VERSION': meson.project_version(),
    },
    install_dir: get_option('libdir') / 'cmake/spool',
  )
endforeach

# The rest is for working on Spool, and would cost a parent project minutes and more dependencies.
if meson.is_subproject()
  subdir_done()
endif
if get_option('examples')
  subdir('examples')
endif
# The emulator reads fat binaries as CUDA 13 writes them.
has_emulator = has_cuda and nvcc.version().startswith('13.')
if has_emulator
  subdir('tests/emulator')
endif
if get_option('tests')
  subdir('tests')
endif
subdir('benchmarks')
