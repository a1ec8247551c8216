# What runs on the emulator. Each row is a suite, the emulator's settings, and the files or tags.
emulated_runs = []
if gpus == []
  emulated_runs += [['sm80', {}, on_gpu + (sanitizers == 'none' ? ['hardening/out_of_memory'] : [])]]
endif
if sanitizers == 'none'
  # CUB and NVRTC are what the architecture changes.
  sm90_suites = ['gpu/generated', 'indexing', 'ordering', 'tensor']
  emulated_runs += [
    ['sm90', {'CUDA_EMULATOR_ARCH': '90', 'CUDA_EMULATOR_ASSEMBLE': '1'}, sm90_suites],
    ['sm80', {}, ['gpu/budgets']],
    ['sm90', {'CUDA_EMULATOR_ARCH': '90', 'CUDA_EMULATOR_ASSEMBLE': '1'}, ['[traffic]']],
    ['exact', {'SPOOL_EXACT_ALLOCATIONS': '1'}, on_gpu + ['[exact]']],
  ]
endif
if sanitizers != 'thread'
  emulated_runs += [
    ['machines', {'CUDA_EMULATOR_DEVICES': '2'}, ['gpu/two_devices']],
    ['machines', {'CUDA_EMULATOR_DEVICES': '2', 'CUDA_EMULATOR_OCCUPIED': '1'}, ['[occupied]']],
    ['machines', {'CUDA_EMULATOR_MIB': '64'}, ['[64-mib]']],
    ['machines', {'CUDA_EMULATOR_CUBLASLT': 'unwilling'}, ['gpu/epilogues']],
    ['machines', {'CUDA_EMULATOR_CUBLASLT': 'forgetful'}, ['[nan]']],
    ['machines', {'CUDA_EMULATOR_ARCH': '200'}, ['[sm200]']],
  ]
  if has_cudnn
    emulated_runs += [
      ['machines', {'CUDA_EMULATOR_CUDNN': 'greedy'}, ['[greedy-cudnn]']],
      ['machines', {'CUDA_EMULATOR_CUDNN': 'unwilling'}, ['[unwilling-cudnn]']],
    ]
  endif
  if '75' not in architectures
    emulated_runs += [
      ['machines', {'CUDA_EMULATOR_ARCH': '75'}, ['[sm75]']],
      ['machines', {'CUDA_EMULATOR_ARCH': '75,90', 'CUDA_EMULATOR_DEVICES': '2'}, ['[sm75-and-sm90]']],
    ]
  endif
endif

# A suite that finds its kernels compiled by an earlier one takes a fraction of the time.
priority = emulated_runs.length()
foreach run : emulated_runs
  priority += -1
  foreach name : run[2]
    filter = name.startswith('[') ? name : '[#@0@]'.format(name.split('/')[-1])
    test(
      name,
      emulate,
      args: [runner, '-#', '--order', 'decl', filter + (run[0] == 'exact' ? '~[caches]' : '')],
      depends: emulator_libraries,
      suite: ['emulated-' + run[0], 'emulated'],
      env: run[1] + test_env + {'SPOOL_TEST_DEVICE': 'emulated'},
      priority: priority,
      timeout: 1200,
    )
  endforeach
endforeach

foreach name, flags : get_option('examples') ? {'captured': [], 'eager': ['--eager']} : {}
  test(
    'mlp, ' + name,
    find_program('follows_cpu.sh'),
    args: [emulate.full_path(), examples['mlp'], flags],
    depends: emulator_libraries,
    suite: ['emulated-sm80', 'emulated'],
    env: test_env,
    timeout: 1200,
  )
endforeach
