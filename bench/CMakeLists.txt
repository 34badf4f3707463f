hone_program(gemm_benchmark TENSORS SOURCES gemm_benchmark.cc DEPS hone_kernels benchmark::benchmark)
