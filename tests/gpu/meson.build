host_suites += ['gpu/compiler']
gpu_suites += ['gpu/generated', 'gpu/lists', 'gpu/tensor_cores', 'gpu/streams']
test_sources += files('machines.cpp', 'two_devices.cpp')
