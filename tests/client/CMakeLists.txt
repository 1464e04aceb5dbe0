find_package(ONNX CONFIG REQUIRED)

# Files that other libraries write, such as NumPy and Pillow, are tested in e2e.
quantd_add_test(
  client_test
  SOURCES cut_test.cc folder_test.cc labels_test.cc onnx_reader_test.cc summary_test.cc
  LIBRARIES quantd_cli ONNX::onnx)
