cmake_minimum_required(VERSION 3.28)
project(quantd VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# A third faster to compile than -O2, which quantd_optimize gives.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")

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

# In its place, for targets that loop over tensors. GCC cannot share a
# precompiled header between levels, so the first of them makes another.
function(quantd_optimize)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE $<$<NOT:$<BOOL:${QUANTD_SANITIZE}>>:-O2>)
    if(target STREQUAL quantd_graph)
      target_precompile_headers(${target} PRIVATE ${precompiled_headers})
    else()
      target_precompile_headers(${target} REUSE_FROM quantd_graph)
    endif()
  endforeach()
endfunction()

# Most of a file's time goes to templates that its neighbours use too, so each
# target is compiled as one unit. Its files must not share a private name.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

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
