hone_library(context TENSORS DEPS hone_collectives hone_kernels hone_proto)
