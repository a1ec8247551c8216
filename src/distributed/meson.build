# Data-parallel training.
