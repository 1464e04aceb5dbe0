find_package(ONNX CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(onnxruntime CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# ONNX's headers stay in this library, and the runtimes' in the next.
file(GLOB graph_sources CONFIGURE_DEPENDS graph/*.cc)
add_library(quantd_graph ${graph_sources})
target_link_libraries(quantd_graph PUBLIC quantd_common
                      PRIVATE ONNX::onnx protobuf::libprotobuf)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
add_library(quantd_runtime ${runtime_sources})
target_link_libraries(
  quantd_runtime
  PUBLIC quantd_graph
  PRIVATE DNNL::dnnl hwy::hwy onnxruntime::onnxruntime
          $<LINK_ONLY:OpenMP::OpenMP_CXX>)

file(GLOB engine_sources CONFIGURE_DEPENDS
     *.cc calibrate/*.cc data/*.cc evaluate/*.cc passes/*.cc quantize/*.cc
     refine/*.cc integer/*.cc plan/*.cc tasks/*.cc)
add_library(quantd_engine ${engine_sources})
target_link_libraries(quantd_engine PUBLIC quantd_runtime quantd_proto)
# Its loops over weights need the checks for overlap that -O2 does not make.
set_source_files_properties(quantize/grids.cc PROPERTIES COMPILE_OPTIONS -O3)
quantd_use_precompiled_headers(quantd_graph quantd_runtime quantd_engine)
