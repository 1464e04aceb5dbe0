option(QUANTD_FUZZ "Build the libFuzzer targets, which needs clang" OFF)

# quantd_add_fuzzer(NAME FUNCTION LIBRARY) makes fuzz_NAME.
function(quantd_add_fuzzer name function library)
  if(QUANTD_FUZZ)
    add_executable(fuzz_${name} entry.cc)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Never built, but it gives clang-tidy the flags.
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL entry.cc)
  endif()
  target_compile_definitions(fuzz_${name} PRIVATE QUANTD_FUZZ_FUNCTION=${function})
  target_link_libraries(fuzz_${name} PRIVATE ${library})
endfunction()

add_library(quantd_reader_fuzzers EXCLUDE_FROM_ALL readers.cc)
target_link_libraries(quantd_reader_fuzzers PUBLIC quantd_client_data)
quantd_add_fuzzer(npy FuzzNpy quantd_reader_fuzzers)
quantd_add_fuzzer(npz FuzzNpz quantd_reader_fuzzers)
quantd_add_fuzzer(safetensors FuzzSafetensors quantd_reader_fuzzers)
quantd_add_fuzzer(tensor_proto FuzzTensorProto quantd_reader_fuzzers)
quantd_add_fuzzer(image FuzzImage quantd_reader_fuzzers)
quantd_add_fuzzer(labels FuzzLabels quantd_reader_fuzzers)
quantd_add_fuzzer(model_outline FuzzModelOutline quantd_reader_fuzzers)

add_library(quantd_import_fuzzer EXCLUDE_FROM_ALL import.cc)
target_link_libraries(quantd_import_fuzzer PUBLIC quantd_onnx)
quantd_add_fuzzer(import FuzzImport quantd_import_fuzzer)
