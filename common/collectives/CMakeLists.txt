hone_library(collectives TENSORS DEPS hone_base)

# LibTorch has Gloo in it, but ships none of the headers that its own ProcessGroupGloo.hpp includes.
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT include/gloo/${header}.h CONTENT "#include \"common/collectives/gloo_declarations.h\"\n")
endforeach()
target_include_directories(hone_collectives SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/include ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)

if(HONE_CUDA)
  # The NCCL that LibTorch was built with: c10d's options hold one of its structs.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${HONE_TORCH_ROOT}/../nvidia/nccl/include NO_CMAKE_PATH)
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)
  file(CREATE_LINK ${NCCL_INCLUDE_DIR}/nccl.h ${CMAKE_CURRENT_BINARY_DIR}/include/nccl.h SYMBOLIC)
endif()
