add_library(quantd_common address.cc lines.cc random_name.cc sha256.cc
                          shared_bytes.cc version.cc)
target_include_directories(quantd_common
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
set_source_files_properties(
  version.cc PROPERTIES COMPILE_DEFINITIONS QUANTD_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  quantd_common
  PUBLIC absl::base absl::btree absl::check absl::cleanup absl::flat_hash_map
         absl::flat_hash_set absl::log absl::status absl::status_macros
         absl::statusor absl::str_format absl::strings absl::synchronization
         absl::time
  PRIVATE OpenSSL::Crypto)
target_precompile_headers(quantd_common PRIVATE ${precompiled_headers})
