cli11 = dependency('CLI11', include_type: 'system')

examples = {}
foreach name : ['custom_op', 'mlp', 'newton', 'piecewise', 'pinn', 'tape']
  # Spool does the arithmetic, and optimising CLI11 would double the time to build.
  examples += {name: executable(name, name + '.cpp', dependencies: [spool_dep, cli11], override_options: ['optimization=1'])}
endforeach
