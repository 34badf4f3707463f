hone_library(compression TENSORS DEPS hone_parallel hone_kernels)
