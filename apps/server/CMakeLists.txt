# Only the program has the server, so it is no layer of libkeel.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX http/exchange.cpp$)
add_library(keel_server STATIC ${sources})
target_include_directories(keel_server PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
  PUBLIC ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(keel_server PRIVATE fmt::fmt)

# cpp-httplib is in a module, so that the other commands start without it.
find_package(PkgConfig)
if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(KEEL_HTTPLIB QUIET IMPORTED_TARGET GLOBAL cpp-httplib)
endif()
if(NOT KEEL_HTTPLIB_FOUND)
  message(STATUS "cpp-httplib was not found: building without keel serve")
  return()
endif()
add_library(keel_http_module MODULE http/exchange.cpp)
target_include_directories(keel_http_module PRIVATE ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(keel_http_module PRIVATE PkgConfig::KEEL_HTTPLIB)
set_target_properties(keel_http_module PROPERTIES
  PREFIX "" OUTPUT_NAME http-${PROJECT_VERSION} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
