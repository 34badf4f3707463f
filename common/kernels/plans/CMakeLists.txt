hone_library(kernels_plans)
