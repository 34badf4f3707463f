# Defines LibTorch::LibTorch, from the environment or from the wheel at HONE_TORCH_ROOT.
#
# PyTorch's own package file probes for a GPU and rewrites the CUDA flags, so it is not used.
if(HONE_TORCH_ROOT)
  set(search PATHS ${HONE_TORCH_ROOT} NO_DEFAULT_PATH)
endif()
find_path(LibTorch_INCLUDE_DIR ATen/ATen.h ${search} PATH_SUFFIXES include)

set(names torch_cpu c10)
if(HONE_CUDA)
  find_package(CUDAToolkit REQUIRED)
  list(APPEND names torch_cuda c10_cuda)
endif()
foreach(name IN LISTS names)
  find_library(LibTorch_${name} ${name} ${search} PATH_SUFFIXES lib)
  list(APPEND required LibTorch_${name})
  list(APPEND libraries ${LibTorch_${name}})
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS LibTorch_INCLUDE_DIR ${required})

# A wheel ships its own google/ and fmt/, which must not shadow the ones that hone links.
set(headers ${LibTorch_INCLUDE_DIR})
if(HONE_TORCH_ROOT)
  set(headers ${PROJECT_BINARY_DIR}/torch_include)
  file(MAKE_DIRECTORY ${headers})
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK ${LibTorch_INCLUDE_DIR}/${folder} ${headers}/${folder} SYMBOLIC)
  endforeach()
endif()

add_library(LibTorch::LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch::LibTorch INTERFACE ${headers})
# at::parallel_for is serial in a file that is compiled without OpenMP.
target_link_libraries(LibTorch::LibTorch INTERFACE ${libraries} OpenMP::OpenMP_CXX)
if(HONE_CUDA)
  target_link_libraries(LibTorch::LibTorch INTERFACE CUDA::cudart)
  target_compile_definitions(LibTorch::LibTorch INTERFACE HONE_CUDA)
  # torch_cuda registers its operators when it loads, and the driver is absent on a build machine.
  target_link_options(LibTorch::LibTorch INTERFACE
    "LINKER:--push-state,--no-as-needed,${LibTorch_torch_cuda},--pop-state" LINKER:--allow-shlib-undefined)
endif()
