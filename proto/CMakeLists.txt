# hone_proto holds the messages. hone_grpc adds the stubs, for the few files that dial or serve.
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} hone/v1/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

foreach(schema IN LISTS schemas)
  string(REPLACE ".proto" "" stem ${generated}/${schema})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${generated})
  list(APPEND messages ${stem}.pb.cc)
  file(STRINGS ${schema} services REGEX "^service ")
  if(services)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    list(APPEND stubs ${stem}.grpc.pb.cc)
  endif()
  add_custom_command(OUTPUT ${outputs} DEPENDS ${schema}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} ${flags} ${schema})
endforeach()

add_library(hone_proto STATIC ${messages})
target_include_directories(hone_proto SYSTEM PUBLIC ${generated})
target_link_libraries(hone_proto PUBLIC protobuf::libprotobuf)

add_library(hone_grpc STATIC ${stubs})
target_link_libraries(hone_grpc PUBLIC hone_proto gRPC::grpc++)
target_compile_options(hone_grpc PRIVATE -O1)
