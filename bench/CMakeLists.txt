hone_program(gemm_benchmark TENSORS SOURCES gemm_benchmark.cc DEPS hone_kernels benchmark::benchmark)
hone_program(optimizer_benchmark TENSORS SOURCES optimizer_benchmark.cc DEPS hone_optim benchmark::benchmark)
