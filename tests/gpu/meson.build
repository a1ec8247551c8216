host_suites += ['gpu/compiler']
gpu_suites += ['gpu/epilogues', 'gpu/generated', 'gpu/lists', 'gpu/rows', 'gpu/tensor_cores', 'gpu/streams']
test_sources += files('budgets.cpp', 'machines.cpp', 'two_devices.cpp')
