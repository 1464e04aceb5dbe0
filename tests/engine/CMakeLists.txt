find_package(ONNX CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

add_library(engine_test_support support.cc)
target_link_libraries(engine_test_support PUBLIC quantd_engine GTest::gmock
                      PRIVATE ONNX::onnx)
target_precompile_headers(engine_test_support REUSE_FROM test_headers)

quantd_add_test(
  engine_test
  SOURCES calibrate_test.cc executor_test.cc folding_test.cc import_test.cc
          large_model_test.cc onnx_node_test.cc random_graph_test.cc recognition_test.cc scans_test.cc
          tune_latency_test.cc
  LIBRARIES engine_test_support ONNX::onnx hwy::hwy)
# The node tests come with the onnx Python package.
target_compile_definitions(
  engine_test PRIVATE QUANTD_ENVIRONMENT="${CMAKE_PREFIX_PATH}")

quantd_add_test(kernel_test SOURCES integer_test.cc kernel_test.cc
                LIBRARIES engine_test_support)
# An older instruction set takes other code paths in oneDNN.
add_test(NAME kernel_test_on_sse41 COMMAND kernel_test)
set_tests_properties(kernel_test_on_sse41
                     PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=SSE41)
