hone_library(optim TENSORS DEPS hone_model hone_spec)
