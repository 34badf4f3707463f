hone_library(loss TENSORS DEPS hone_kernels hone_proto hone_python)
