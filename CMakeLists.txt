cmake_minimum_required(VERSION 3.28)
project(quantd VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(QUANTD_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

# Abseil's binaries are built with NDEBUG, and its ABI depends on that.
# So the code uses CHECK, never assert.
add_compile_definitions(NDEBUG ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS
                        PROTOBUF_USE_DLLS)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Lets the loops over tensors vectorize; nothing reads errno or traps.
add_compile_options(-fopenmp-simd -fno-math-errno -fno-trapping-math)
if(QUANTD_SANITIZE)
  # Abseil's prebuilt hash maps need NDEBUG_SANITIZER, and its constant
  # expressions do not compile under the three null checks.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_compile_options(
    -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
    -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

# Parsing these takes half the time of a typical file. `./dev lint` precompiles
# the same list for clang-tidy.
set(precompiled_headers
    <algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory>
    <optional> <set> <span> <string> <variant> <vector>
    <absl/container/btree_map.h> <absl/container/flat_hash_map.h>
    <absl/container/flat_hash_set.h> <absl/container/node_hash_map.h>
    <absl/log/check.h> <absl/status/status_macros.h> <absl/status/statusor.h>
    <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <absl/synchronization/mutex.h> <google/protobuf/extension_set.h>
    <google/protobuf/generated_message_util.h> <google/protobuf/map_field.h>
    <google/protobuf/message.h>)

# For targets that are compiled with the default options.
function(quantd_use_precompiled_headers)
  foreach(target ${ARGN})
    target_precompile_headers(${target} REUSE_FROM quantd_common)
  endforeach()
endfunction()

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(engine)
add_subdirectory(server)
add_subdirectory(client)
include(cmake/install.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
