host_suites += ['io/idx']
