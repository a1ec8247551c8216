tape_suites = ['tape/checkpointing', 'tape/custom', 'tape/debug', 'tape/derivatives', 'tape/hooks']
device_suites += ['tape/autograd'] + tape_suites
device_suites += ['tape/recomputation', 'tape/traps', 'tape/user_code', 'tape/vmap']
host_suites += ['tape/draws', 'tape/resources']
