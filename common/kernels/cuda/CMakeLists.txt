if(NOT HONE_CUDA)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS device/*.cu)
add_library(hone_kernels_device STATIC ${sources})
target_include_directories(hone_kernels_device PRIVATE ${PROJECT_SOURCE_DIR})
# A kernel that spills registers fails the build.
target_compile_options(hone_kernels_device PRIVATE
  --expt-relaxed-constexpr -lineinfo -Xptxas=--warn-on-spills,--warning-as-error)
hone_library(kernels_cuda TENSORS DEPS hone_kernels_reference hone_kernels_plans hone_kernels_device)
