# tests/e2e/test_server_*.py run this in place of quantd.
add_executable(scripted_quantd scripted_quantd.cc)
target_link_libraries(scripted_quantd PRIVATE quantd_server)
set_target_properties(scripted_quantd PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/tests)

quantd_add_test(
  server_test
  SOURCES cgroup_test.cc record_test.cc store_test.cc summary_test.cc
          wire_text_test.cc
  LIBRARIES quantd_server)
