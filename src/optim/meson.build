sources += files(
  'optim.cpp',
)
