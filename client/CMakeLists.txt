find_package(CLI11 CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)

# The readers of models, samples and labels. They need no gRPC.
file(GLOB data_sources CONFIGURE_DEPENDS cpp/data/*.cc)
add_library(quantd_client_data ${data_sources})
target_link_libraries(
  quantd_client_data
  PUBLIC quantd_common quantd_proto
  PRIVATE ICU::uc JPEG::JPEG PNG::PNG
          $<BUILD_LOCAL_INTERFACE:nlohmann_json::nlohmann_json> re2::re2
          libzip::zip)
quantd_optimize(quantd_client_data)

file(GLOB client_sources CONFIGURE_DEPENDS cpp/*.cc)
add_library(quantd_client ${client_sources})
target_link_libraries(quantd_client PUBLIC quantd_client_data
                      PRIVATE quantd_grpc OpenSSL::Crypto)

add_subdirectory(html)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cc$")
add_library(quantd_cli ${cli_sources})
# cpp-httplib is one header. Its CMake package would add TLS and compression.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
target_include_directories(quantd_cli SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(quantd_cli PUBLIC quantd_client
                      PRIVATE quantd_page nlohmann_json::nlohmann_json OpenSSL::Crypto)
# That header is slow to optimize.
set_source_files_properties(cli/console.cc PROPERTIES COMPILE_OPTIONS -O0
                                                      SKIP_PRECOMPILE_HEADERS ON)

add_executable(quantctl cli/main.cc)
target_link_libraries(quantctl PRIVATE quantd_cli absl::log_initialize CLI11::CLI11
                                       OpenSSL::Crypto)
# Parsing a few flags needs no optimizer, and CLI11 is slow to compile with one.
target_compile_options(quantctl PRIVATE -O0)

quantd_use_precompiled_headers(quantd_client quantd_cli)
