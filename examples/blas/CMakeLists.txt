cmake_minimum_required(VERSION 3.25)
project(keel_blas LANGUAGES CXX)

find_package(keel 0.1 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)

add_library(blas MODULE blas.cpp)
target_link_libraries(blas PRIVATE keel::keel PkgConfig::OPENBLAS)
set_target_properties(blas PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS blas DESTINATION "${KEEL_PLUGIN_DIR}")
