sources += files(
  'layers.cpp',
  'module.cpp',
)
