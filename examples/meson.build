cli11 = dependency('CLI11', include_type: 'system')
# The text that gpt trains on by default.
manual = '-DSPOOL_MANUAL="@0@"'.format(meson.project_source_root() / 'docs')

examples = {}
foreach name : ['cnn', 'custom_op', 'data_parallel', 'gpt', 'gpt2', 'mlp', 'newton', 'piecewise', 'pinn', 'tape']
  # Spool does the arithmetic, and optimising CLI11 would double the time to build.
  examples += {name: executable(name, name + '.cpp', dependencies: [spool_dep, cli11, json], cpp_args: manual, override_options: ['optimization=1'])}
endforeach
