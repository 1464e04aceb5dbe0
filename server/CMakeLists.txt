find_package(aws-cpp-sdk-core CONFIG REQUIRED)
find_package(aws-cpp-sdk-s3 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(utf8_range CONFIG REQUIRED)
find_library(SECCOMP_LIBRARY seccomp REQUIRED)

add_library(quantd_server_proto
  jobs/record.proto log_line.proto store/manifest.proto
  temporal/temporal.proto work.proto worker/worker.proto)
target_link_libraries(quantd_server_proto PUBLIC quantd_proto)
set_target_properties(quantd_server_proto PROPERTIES UNITY_BUILD OFF)
target_compile_options(quantd_server_proto PRIVATE -w)
protobuf_generate(
  TARGET quantd_server_proto
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto
  PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
# `./dev lint` builds quantd_grpc to get every generated header.
add_dependencies(quantd_grpc quantd_server_proto)

# Everything but the engine, in whose place tests put scripts.
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS *.cc)
list(REMOVE_ITEM server_sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cc)
add_library(quantd_server ${server_sources})
target_link_libraries(
  quantd_server
  PUBLIC quantd_common quantd_server_proto quantd_grpc gRPC::grpc++_reflection
         prometheus-cpp::pull
  PRIVATE absl::log_initialize CLI11::CLI11 OpenSSL::SSL SQLite3::SQLite3
          utf8_range::utf8_validity aws-cpp-sdk-core aws-cpp-sdk-s3
          ${SECCOMP_LIBRARY})
# Their libraries' headers are slow to optimize, and nothing would be gained.
set_source_files_properties(flags.cc store/s3_objects.cc
                            PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(quantd main.cc)
target_link_libraries(quantd PRIVATE quantd_server quantd_engine)

quantd_use_precompiled_headers(quantd_server_proto quantd_server quantd)
