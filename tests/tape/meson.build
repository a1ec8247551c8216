device_suites += ['tape/autograd']
