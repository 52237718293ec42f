find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/tests.cmake)

set(KEEL_SUITES "" CACHE STRING "The slow suites to build too: packages, browser, and the folders in tests/emulated")

# Tests spend far longer compiling than running, so they are not optimised.
add_compile_options(-O0)
add_subdirectory(support)
add_subdirectory(emulated/zdnn/model)

# The folders whose tests also run on an emulated big-endian processor.
set(KEEL_BYTE_ORDER_TESTS base tensor formats tokenizer jinja models convert)
if(CMAKE_CROSSCOMPILING)
  foreach(folder ${KEEL_BYTE_ORDER_TESTS})
    add_subdirectory(unit/${folder})
  endforeach()
  return()
endif()

# libkeel with nothing hidden, for the tests that need both its insides and its modules.
add_library(keel_unhidden SHARED)
keel_take_layers(keel_unhidden)
target_link_options(keel_unhidden PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(keel_unhidden PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(GLOB lists CONFIGURE_DEPENDS integration/*/CMakeLists.txt unit/*/CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz EXCLUDE_FROM_ALL)

foreach(suite ${KEEL_SUITES})
  if(suite STREQUAL "packages")
    add_subdirectory(packaging)
  elseif(suite STREQUAL "browser")
    add_subdirectory(browser)
  else()
    add_subdirectory(emulated/${suite} ${suite})
  endif()
endforeach()
