# Two libraries, so that the engine gets the messages without gRPC.
set(CMAKE_UNITY_BUILD OFF) # Generated files share their private names.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB protos CONFIGURE_DEPENDS quantd/v1/*.proto)

add_library(quantd_proto ${protos})
target_link_libraries(quantd_proto PUBLIC protobuf::libprotobuf)
target_include_directories(quantd_proto SYSTEM
                           PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(quantd_proto PRIVATE -w)
protobuf_generate(
  TARGET quantd_proto
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
  PROTOC_OUT_DIR ${generated})

add_library(quantd_grpc quantd/v1/service.proto)
target_link_libraries(quantd_grpc PUBLIC quantd_proto gRPC::grpc++)
target_compile_options(quantd_grpc PRIVATE -w)
protobuf_generate(
  TARGET quantd_grpc
  LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
  PROTOC_OUT_DIR ${generated})

quantd_use_precompiled_headers(quantd_proto quantd_grpc)
