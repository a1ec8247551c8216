sources += files(
  'module.cpp',
)
