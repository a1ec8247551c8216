sources += files('checkpoint.cpp', 'gradcheck.cpp', 'products.cpp')
