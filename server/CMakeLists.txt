find_package(CLI11 CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(utf8_range CONFIG REQUIRED)

add_library(quantd_worker_proto work.proto worker/worker.proto)
target_link_libraries(quantd_worker_proto PUBLIC quantd_proto)
target_compile_options(quantd_worker_proto PRIVATE -w -O1)
protobuf_generate(
  TARGET quantd_worker_proto
  IMPORT_DIRS ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto
  PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
# `./dev lint` builds quantd_grpc to get every generated header.
add_dependencies(quantd_grpc quantd_worker_proto)

# Everything that needs neither gRPC nor the engine.
add_library(
  quantd_server_core
  jobs/identity.cc
  jobs/memory_job_queue.cc
  metrics.cc
  store/blob_fields.cc
  store/blob_key.cc
  store/blob_store.cc
  store/data_folder.cc
  store/files.cc
  store/inline_blobs.cc
  wire_text.cc
  worker/channel.cc
  worker/light_worker.cc
  worker/perform.cc
  worker/turns.cc
  worker/worker.cc
  worker/worker_main.cc
  worker/worker_pool.cc
  worker/worker_process.cc)
target_link_libraries(
  quantd_server_core
  PUBLIC quantd_common quantd_worker_proto prometheus-cpp::pull
  PRIVATE utf8_range::utf8_validity)

add_library(quantd_server command_line.cc rpc/quantizer_service.cc
                          rpc/rpc_server.cc server.cc)
target_link_libraries(
  quantd_server
  PUBLIC quantd_server_core quantd_grpc gRPC::grpc++_reflection
  PRIVATE absl::log_initialize CLI11::CLI11)
# The flag parser is slow to optimize, and runs once.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O0
                                                   SKIP_PRECOMPILE_HEADERS ON)

add_executable(quantd main.cc)
target_link_libraries(quantd PRIVATE quantd_server quantd_engine)

quantd_use_precompiled_headers(quantd_server_core quantd_server quantd)
