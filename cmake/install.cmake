# What `cmake --install` gives: the C++ client, as quantd::client.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Installed headers all lie under quantd/, where they cannot meet a user's own
# client/ or common/.
set(include_root ${PROJECT_BINARY_DIR}/include)
foreach(header
        client/cpp/client.h client/cpp/client_options.h client/cpp/output.h
        client/cpp/private_server.h client/cpp/request.h
        client/cpp/data/array.h client/cpp/data/dataset.h client/cpp/data/file.h
        client/cpp/data/image.h client/cpp/data/local_folder.h
        client/cpp/data/onnx_reader.h
        client/cpp/data/preprocess.h common/shared_bytes.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"(client/cpp|common)/" "#include \"quantd/"
                       text "${text}")
  string(REGEX REPLACE "^(client/cpp|common)/" "quantd/" installed ${header})
  file(CONFIGURE OUTPUT ${include_root}/${installed} @ONLY CONTENT "@text@")
endforeach()
install(DIRECTORY ${include_root}/quantd ${PROJECT_BINARY_DIR}/generated/quantd
        TYPE INCLUDE PATTERN *.cc EXCLUDE PATTERN *.grpc.pb.h EXCLUDE)

# Only `client` is public. The rest are what it links.
foreach(name client client_data common grpc proto)
  set_target_properties(quantd_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS quantd_${name} EXPORT quantd-targets
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
target_compile_features(quantd_client INTERFACE cxx_std_20)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/quantd)
configure_file(cmake/quantd-config.cmake.in quantd-config.cmake @ONLY)
write_basic_package_version_file(quantd-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(EXPORT quantd-targets NAMESPACE quantd:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/quantd-config.cmake
              ${PROJECT_BINARY_DIR}/quantd-config-version.cmake
        DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)

# Never built here, but it gives clang-tidy the flags.
add_library(quantd_example OBJECT EXCLUDE_FROM_ALL examples/cpp/quantize.cc)
target_include_directories(quantd_example SYSTEM PRIVATE ${include_root})
target_link_libraries(quantd_example PRIVATE quantd_client)
