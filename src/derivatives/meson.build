sources += files('checkpoint.cpp', 'gradcheck.cpp', 'products.cpp', 'segment.cpp', 'snapshot.cpp')
