sources += files(
  'init.cpp',
  'layers.cpp',
  'module.cpp',
  'state_dict.cpp',
  'variables.cpp',
)
