sources += files(
  'idx.cpp',
)
