

sources += files(
  'anomaly.cpp',
  'custom_function.cpp',
  'dot.cpp',
  'evaluate.cpp',
  'hooks.cpp',
  'leaf.cpp',
  'listeners.cpp',
  'node.cpp',
  'observe.cpp',
  'pass.cpp',
  'profiler.cpp',
  'provenance.cpp',
  'record.cpp',
  'tensor.cpp',
  'view_history.cpp',
)
