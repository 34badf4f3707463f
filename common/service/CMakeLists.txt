hone_library(service DEPS
  hone_base hone_grpc gRPC::grpc++_reflection absl::synchronization prometheus-cpp::core
  spdlog::spdlog nlohmann_json::nlohmann_json OpenSSL::SSL absl::log_globals absl::log_initialize
  absl::log_sink_registry)
target_link_libraries(hone_service PRIVATE CLI11::CLI11)
target_compile_definitions(hone_service PRIVATE HONE_VERSION="${PROJECT_VERSION}")
# These are large header libraries, and neither is on a hot path. cpp-httplib is used without its
# CMake target, which would compile in compression.
set_source_files_properties(flags.cc http_endpoint.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(http_endpoint.cc PROPERTIES COMPILE_DEFINITIONS CPPHTTPLIB_OPENSSL_SUPPORT)
target_include_directories(hone_service SYSTEM PRIVATE
  $<TARGET_PROPERTY:httplib::httplib,INTERFACE_INCLUDE_DIRECTORIES>)

add_custom_command(OUTPUT health.pb.cc health.pb.h DEPENDS health.proto
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. health.proto)
target_sources(hone_service PRIVATE health.pb.cc)
target_include_directories(hone_service SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
