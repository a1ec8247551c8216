sources += files(
  'init.cpp',
  'layers.cpp',
  'module.cpp',
)
