sources += files(
  'clip.cpp',
  'lbfgs.cpp',
  'line_search.cpp',
  'optimizer.cpp',
  'rules.cpp',
  'saved_state.cpp',
  'schedules.cpp',
)
