# A project of its own, built against an installed quantd. See docs/reference/install.md.
cmake_minimum_required(VERSION 3.28)
project(quantize LANGUAGES CXX)

find_package(quantd 0.1 REQUIRED)

add_executable(quantize quantize.cc)
target_link_libraries(quantize PRIVATE quantd::client)
