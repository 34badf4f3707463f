hone_library(optim TENSORS DEPS hone_model hone_parallel hone_spec)
