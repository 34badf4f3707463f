hone_library(rollout_http DEPS hone_hub hone_service hone_spec hone_text)
# As in common/service. The definition changes the layout of its classes, so the two must agree.
set_source_files_properties(http_listener.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CPPHTTPLIB_OPENSSL_SUPPORT)
target_include_directories(hone_rollout_http SYSTEM PRIVATE
  $<TARGET_PROPERTY:httplib::httplib,INTERFACE_INCLUDE_DIRECTORIES>)
