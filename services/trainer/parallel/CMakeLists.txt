hone_library(parallel TENSORS DEPS hone_collectives hone_model hone_spec)
