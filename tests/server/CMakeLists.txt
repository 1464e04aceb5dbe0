# tests/e2e/test_server_*.py run this in place of quantd.
add_executable(scripted_quantd scripted_quantd.cc)
target_link_libraries(scripted_quantd PRIVATE quantd_server)

# It needs an object store, so tests/e2e/test_bucket.py runs it.
add_executable(store_contract_test store_contract_test.cc)
target_link_libraries(store_contract_test PRIVATE quantd_server GTest::gmock_main)
target_precompile_headers(store_contract_test REUSE_FROM test_headers)

set_target_properties(scripted_quantd store_contract_test
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

quantd_add_test(
  server_test
  SOURCES cgroup_test.cc record_test.cc store_test.cc summary_test.cc
          wire_text_test.cc
  LIBRARIES quantd_server)
