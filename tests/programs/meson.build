programs = find_program('programs.sh')
logging = executable('logging', 'logging.cpp', dependencies: [spool_dep, spdlog], override_options: ['optimization=0'])
checks = {
  'logging': ['logging', logging],
  'misuse': ['misuse', meson.project_source_root() / 'include', cpp.cmd_array()],
}
if get_option('examples')
  checks += {
    'custom_op': ['prints', 'gradient .*0.0625', examples['custom_op']],
    'mlp': ['trains', '^test accuracy 0\\.(88|89|9)', examples['mlp']],
    'newton': ['prints', 'largest error 0\\.000000000', examples['newton']],
    'piecewise': ['prints', 'largest error 0\\.0[01]', examples['piecewise']],
    'pinn': ['prints', 'largest error 0\\.00', examples['pinn']],
    'tape': ['prints', '-4.8, +1.8, +9', examples['tape']],
  }
endif
foreach name, arguments : checks
  test(name, programs, args: arguments, suite: 'programs', is_parallel: false, timeout: 600)
endforeach
