find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Fixtures in different files share their names.
set(CMAKE_UNITY_BUILD OFF)

add_subdirectory(fuzz)

find_package(benchmark CONFIG REQUIRED)
add_executable(kernels bench/kernels.cc)
target_link_libraries(kernels PRIVATE quantd_engine benchmark::benchmark)

# Tests spend their time in the libraries; unoptimized, they compile faster.
add_compile_options(-O0)

file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
target_link_libraries(test_headers PRIVATE GTest::gmock)
target_precompile_headers(test_headers PRIVATE ${precompiled_headers} <gmock/gmock.h>)

# quantd_add_test(NAME SOURCES file... LIBRARIES target...)
function(quantd_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM test_headers)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                           ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()

quantd_add_test(common_test SOURCES common/common_test.cc LIBRARIES quantd_common)
add_subdirectory(engine)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(released)
