host_suites += ['gpu/compiler']
gpu_suites += ['gpu/generated', 'gpu/streams']
test_sources += files('machines.cpp', 'two_devices.cpp')
