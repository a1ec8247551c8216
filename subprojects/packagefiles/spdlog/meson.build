project('spdlog', 'cpp', version: '1.17.0', license: 'MIT')

# Header-only, with the fmt that it bundles.
spdlog_dep = declare_dependency(include_directories: 'include', dependencies: dependency('threads'))
