learning_suites = ['learning/batches', 'learning/modules', 'learning/optimizers', 'learning/training']
device_suites += learning_suites
kernel_suites += ['learning/attention', 'learning/layers', 'learning/products', 'learning/window_ranks']
device_suites += ['learning/complex', 'learning/replacing']
host_suites += ['learning/building', 'learning/fitting', 'learning/scales', 'learning/schedules', 'learning/surgery']
