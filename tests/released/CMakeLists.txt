quantd_add_test(released_test SOURCES released_test.cc LIBRARIES quantd_proto)
target_compile_definitions(released_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
