programs = find_program('programs.sh')
unoptimised = ['optimization=0']
logging = executable('logging', 'logging.cpp', dependencies: [spool_dep, spdlog], override_options: unoptimised)
root = meson.project_source_root()
checks = {
  'logging': ['logging', logging.full_path()],
  'macros': ['macros', root / 'include', cpp.cmd_array()],
  'misuse': ['misuse', root / 'include', cpp.cmd_array()],
}
needed = [logging]
if get_option('default_library') != 'static' and get_option('b_sanitize') == 'none'
  toolchain = [spool_library.full_path(), root / 'include', cpp.cmd_array()]
  checks += {
    'readme': ['manual', root / 'README.md', '^tensor.*shape=.4.'] + toolchain,
    'tutorial': ['manual', root / 'docs/tutorial.md', '^accuracy 0\\.9[7-9]'] + toolchain,
  }
endif
if get_option('examples')
  tiny_models = executable('tiny_models', 'tiny_models.cpp', dependencies: [spool_dep, json], override_options: unoptimised)
  needed += tiny_models
  path = {}
  foreach name, program : examples
    needed += program
    path += {name: program.full_path()}
  endforeach
  checks += {
    'cnn': ['cnn', path['cnn']],
    'custom_op': ['prints', 'gradient .*0.0625', path['custom_op']],
    'finetune': ['finetune', path['finetune'], tiny_models.full_path()],
    'fit': ['fit', path['fit']],
    'gpt': ['gpt', path['gpt']],
    'gpt2': ['gpt2', path['gpt2'], tiny_models.full_path()],
    'llama': ['llama', path['llama'], tiny_models.full_path()],
    'mlp': ['trains', '^test accuracy 0\\.(88|89|9)', path['mlp']],
    'newton': ['prints', 'largest error 0\\.000000000', path['newton']],
    'piecewise': ['prints', 'largest error 0\\.0[01]', path['piecewise']],
    'pinn': ['prints', 'largest error 0\\.00', path['pinn']],
    'tape': ['prints', '-4.8, +1.8, +9', path['tape']],
  }
endif
foreach name, arguments : checks
  test(name, programs, args: arguments, depends: needed, env: {'OMP_WAIT_POLICY': 'passive'}, suite: 'programs', is_parallel: false, timeout: 600)
endforeach
