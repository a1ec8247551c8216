sources += files('batches.cpp')
