# Copies the programs and their libraries into a folder that runs from anywhere.
# make_archive.py sets ENV_DIR, BUILD_DIR and BUNDLE.
cmake_minimum_required(VERSION 3.28...4.3)

set(programs ${BUILD_DIR}/bin/quantd ${BUILD_DIR}/bin/quantctl)
set(CMAKE_OBJDUMP ${ENV_DIR}/bin/objdump)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs}
     RESOLVED_DEPENDENCIES_VAR libraries)

# What is outside the environment is glibc, which must be the host's own.
foreach(library IN LISTS libraries)
  file(REAL_PATH ${library} real_library)
  cmake_path(IS_PREFIX ENV_DIR ${real_library} in_environment)
  if(in_environment)
    file(COPY ${library} DESTINATION ${BUNDLE}/lib FOLLOW_SYMLINK_CHAIN)
  endif()
endforeach()

# The libraries already look for each other in their own folder.
file(COPY ${programs} DESTINATION ${BUNDLE}/bin)
foreach(program quantd quantctl)
  file(RPATH_SET FILE ${BUNDLE}/bin/${program} NEW_RPATH "$ORIGIN/../lib")
endforeach()
