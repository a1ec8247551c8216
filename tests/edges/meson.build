kernel_suites += ['edges/extreme_values']
device_suites += ['edges/awkward_layouts', 'edges/mixed_dtypes', 'edges/singular_points']
host_suites += ['edges/proportionate_cost']
