test_sources += files('model.cpp', 'program.cpp', 'statements.cpp')
host_suites += ['hardening/out_of_memory']
device_suites += ['hardening/random_programs', 'hardening/threads']
captured_suites += ['hardening/random_programs', 'hardening/threads']
slow_suites += ['hardening/long_training']
