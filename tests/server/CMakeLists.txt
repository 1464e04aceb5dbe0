add_executable(scripted_quantd scripted_quantd.cc)
target_link_libraries(scripted_quantd PRIVATE quantd_server)
set_target_properties(scripted_quantd PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/tests)
