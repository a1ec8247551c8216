device_suites += ['auto_fusion/deferring', 'auto_fusion/same_bits']
host_suites += ['auto_fusion/footprint', 'auto_fusion/splicing']
