test_sources += files('model.cpp', 'program.cpp', 'statements.cpp')
host_suites += ['hardening/out_of_memory']
device_suites += ['hardening/random_programs', 'hardening/threads']
slow_suites += ['hardening/long_training']
test_sources += files('guarded.cpp')
kernel_suites += ['hardening/float_modes', 'hardening/guarded_libraries', 'hardening/neighbours']
host_suites += ['hardening/locales', 'hardening/windows']

# Each is a scenario of hosted.cpp, and its environment.
scenarios = {
  'one_thread_allowed': ['settings', {'OMP_THREAD_LIMIT': '1'}],
  'three_threads_allowed': ['settings', {'OMP_THREAD_LIMIT': '3', 'OMP_NUM_THREADS': '4,2'}],
  'dynamic_threads': ['settings', {'OMP_DYNAMIC': 'true', 'OMP_NUM_THREADS': '2'}],
  'bad_setting': ['bad_setting', {'SPOOL_SIMD': 'typo'}],
  'no_active_levels': ['settings', {'OMP_MAX_ACTIVE_LEVELS': '0'}],
}
names = ['regions', 'threads', 'destructors', 'only_destructors', 'exit_from_thread']
# A sanitizer reserves terabytes, has locks of its own across a fork, and looks for leaks at exit.
if get_option('b_sanitize') == 'none'
  names += ['fork', 'busy_fork', 'busy_exit', 'capped_start', 'caps', 'full_cache']
endif
foreach name : names
  scenarios += {name: [name, {}]}
  if name not in ['capped_start', 'full_cache']
    scenarios += {name + ', compiled': [name, {'SPOOL_JIT': 'always'}]}
  endif
endforeach
static_llvm = shared_module('static_llvm', 'static_llvm.cpp', override_options: ['b_sanitize=none'])
scenarios += {
  'small_stack': ['small_stack', {'SPOOL_JIT': 'always'}],
  'no_llvm': ['settings', {'SPOOL_JIT': 'always', 'SPOOL_LLVM': 'libm.so.6'}],
  'other_llvm': ['other_llvm', {'SPOOL_JIT': 'always', 'OTHER_LLVM': 'libLLVM-15.so.1'}],
  'static_llvm': ['static_llvm', {'SPOOL_JIT': 'always', 'OTHER_LLVM': static_llvm.full_path()}],
}
if get_option('b_sanitize') != 'thread'
  hosted = executable(
    'hosted',
    'hosted.cpp',
    include_directories: '..',
    dependencies: [spool_dep, dependency('dl'), dependency('openmp'), dependency('threads')],
    override_options: ['optimization=0'],
  )
  foreach name, scenario : scenarios
    test(name, hosted, args: scenario[0], env: scenario[1] + {'OMP_WAIT_POLICY': 'passive'}, suite: 'hosted', timeout: 300)
  endforeach
endif
