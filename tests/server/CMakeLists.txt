add_executable(scripted_quantd scripted_quantd.cc)
target_link_libraries(scripted_quantd PRIVATE quantd_server)
set_target_properties(scripted_quantd PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/tests)

quantd_add_test(
  server_test
  SOURCES job_queue_test.cc rpc_test.cc store_test.cc wire_text_test.cc
          worker_pool_test.cc
  LIBRARIES quantd_server)
target_compile_definitions(
  server_test PRIVATE SCRIPTED_QUANTD="$<TARGET_FILE:scripted_quantd>")
add_dependencies(server_test scripted_quantd)
