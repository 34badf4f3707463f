if(HONE_CUDA)
  hone_library(kernels_cuda TENSORS DEPS hone_kernels_reference)
endif()
