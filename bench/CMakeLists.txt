hone_program(gemm_benchmark TENSORS SOURCES gemm_benchmark.cc DEPS hone_kernels benchmark::benchmark)
hone_program(optimizer_benchmark TENSORS SOURCES optimizer_benchmark.cc DEPS hone_optim benchmark::benchmark)
hone_program(reward_benchmark SOURCES reward_benchmark.cc DEPS hone_rewards)
target_compile_definitions(reward_benchmark PRIVATE HONE_BENCH_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
