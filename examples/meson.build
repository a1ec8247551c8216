cli11 = dependency('CLI11', include_type: 'system')
pcre2 = dependency('libpcre2-8', include_type: 'system')
# The text that gpt trains on by default.
manual = '-DSPOOL_MANUAL="@0@"'.format(meson.project_source_root() / 'docs')

examples = {}
foreach name : ['cnn', 'custom_op', 'data_parallel', 'finetune', 'fit', 'gpt', 'gpt2', 'llama', 'mlp', 'newton', 'piecewise', 'pinn', 'tape']
  # Spool does the arithmetic, and optimising CLI11 would double the time to build.
  examples += {name: executable(name, name + '.cpp', dependencies: [spool_dep, cli11, json, pcre2], cpp_args: manual, override_options: ['optimization=1'])}
endforeach
