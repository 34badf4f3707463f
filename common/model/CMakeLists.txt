hone_library(model TENSORS DEPS hone_kernels hone_hub hone_images)
