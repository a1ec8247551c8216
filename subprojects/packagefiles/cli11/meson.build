project('CLI11', 'cpp', version: '2.7.2', license: 'BSD-3-Clause')

CLI11_dep = declare_dependency(include_directories: 'include')
