learning_suites = ['learning/modules', 'learning/training']
device_suites += learning_suites
captured_suites += learning_suites
