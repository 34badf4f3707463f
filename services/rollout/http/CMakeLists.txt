hone_library(rollout_http DEPS hone_hub hone_service hone_spec hone_text OpenSSL::Crypto)
# As in common/service.
set_source_files_properties(http_listener.cc PROPERTIES COMPILE_OPTIONS -O0)
target_include_directories(hone_rollout_http SYSTEM PRIVATE
  $<TARGET_PROPERTY:httplib::httplib,INTERFACE_INCLUDE_DIRECTORIES>)
