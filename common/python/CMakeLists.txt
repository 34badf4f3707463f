hone_library(python DEPS hone_api_common hone_base hone_service hone_spec)

# The programs carry the Python package in them, so that it needs no installing.
set(package ${PROJECT_SOURCE_DIR}/clients/python/hone)
file(GLOB modules CONFIGURE_DEPENDS ${package}/*.py)
add_custom_command(OUTPUT package_files.cc DEPENDS ${modules} embed.cmake
  COMMAND ${CMAKE_COMMAND} -DPACKAGE=${package} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
target_sources(hone_python PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/package_files.cc)
