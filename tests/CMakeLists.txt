find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Tests spend far longer compiling than running, so they are not optimised.
add_compile_options(-O0)
add_custom_target(keel_concurrent_tests)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
