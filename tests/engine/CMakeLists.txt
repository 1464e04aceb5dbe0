find_package(ONNX CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)

add_library(engine_test_support support.cc)
target_link_libraries(engine_test_support PUBLIC quantd_engine GTest::gmock
                      PRIVATE ONNX::onnx)
target_precompile_headers(engine_test_support REUSE_FROM test_headers)

quantd_add_test(
  engine_test
  SOURCES encoding/encoding_test.cc language/rounding_test.cc
          metrics/metric_test.cc onnx/import_test.cc
          passes/folding_test.cc passes/recognition_test.cc plan/plan_file_test.cc
          runtime/executor_test.cc runtime/gradients_test.cc
          runtime/onnx_node_test.cc runtime/scans_test.cc
          runtime/stock_model_test.cc search/tune_latency_test.cc
          tasks/admission_test.cc tasks/random_graph_test.cc
  LIBRARIES engine_test_support ONNX::onnx hwy::hwy)
# The node tests come with the onnx Python package.
target_compile_definitions(
  engine_test PRIVATE QUANTD_ENVIRONMENT="${CMAKE_PREFIX_PATH}")

quantd_add_test(kernel_test SOURCES lower/integer_test.cc runtime/kernel_test.cc
                LIBRARIES engine_test_support)
# An older instruction set takes other code paths in oneDNN.
add_test(NAME kernel_test_on_sse41 COMMAND kernel_test)
set_tests_properties(kernel_test_on_sse41
                     PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=SSE41)
