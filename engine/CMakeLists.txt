find_package(ONNX CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(onnxruntime CONFIG REQUIRED)
find_package(utf8_range CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(quantd_base INTERFACE)
target_link_libraries(quantd_base INTERFACE quantd_common quantd_proto)

# Each room builds on those before it. scripts/check_rooms.sh reads this list.
set(rooms graph onnx runtime metrics passes data encoding targets config network plan lower measure methods search report
          language tasks)
set(numeric_rooms graph runtime metrics passes data encoding measure methods language)
set(before quantd_base)
foreach(room ${rooms})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${room}/*.cc)
  add_library(quantd_${room} ${sources})
  target_link_libraries(quantd_${room} PUBLIC ${before})
  if(room IN_LIST numeric_rooms)
    quantd_optimize(quantd_${room})
  else()
    quantd_use_precompiled_headers(quantd_${room})
  endif()
  set(before quantd_${room})
endforeach()
add_library(quantd_engine ALIAS ${before})

# These libraries' headers are slow to compile, so each stays where it is needed.
target_link_libraries(quantd_onnx PRIVATE ONNX::onnx)
target_link_libraries(quantd_metrics PRIVATE Eigen3::Eigen)
target_link_libraries(quantd_methods PRIVATE Eigen3::Eigen)
target_link_libraries(quantd_plan PRIVATE absl::crc32c)
target_link_libraries(quantd_language PRIVATE Eigen3::Eigen utf8_range::utf8_validity)
target_link_libraries(
  quantd_runtime PRIVATE DNNL::dnnl Eigen3::Eigen hwy::hwy onnxruntime::onnxruntime
                         $<LINK_ONLY:OpenMP::OpenMP_CXX>)
# Highway includes these files in themselves.
set_source_files_properties(runtime/block_rounding.cc runtime/scans.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Its loops over weights need the checks for overlap that -O2 does not make.
set_source_files_properties(encoding/encoding.cc PROPERTIES COMPILE_OPTIONS -O3)
