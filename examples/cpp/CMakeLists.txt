cmake_minimum_required(VERSION 3.25)
project(two_devices LANGUAGES CXX)

find_package(keel 0.1 REQUIRED)

add_executable(two_devices two_devices.cpp)
target_link_libraries(two_devices PRIVATE keel::keel)
