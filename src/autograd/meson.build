sources += files(
  'evaluate.cpp',
  'node.cpp',
  'pass.cpp',
  'record.cpp',
  'tensor.cpp',
  'view_history.cpp',
)
