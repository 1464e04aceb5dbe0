find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# quantd_add_test(NAME SOURCES file... LIBRARIES target...)
function(quantd_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  # Tests spend their time in the libraries; unoptimized, they compile faster.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                           ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()

quantd_add_test(common_test SOURCES common/common_test.cc LIBRARIES quantd_common)
add_subdirectory(engine)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(fuzz)
