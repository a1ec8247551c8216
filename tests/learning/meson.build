device_suites += ['learning/training']
captured_suites += ['learning/training']
