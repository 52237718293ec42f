# Only the program has the server, so it is no layer of libkeel.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT CMAKE_CROSSCOMPILING)
  find_package(Boost 1.74 QUIET CONFIG)
  find_package(ZLIB QUIET)
endif()
if(Boost_FOUND AND ZLIB_FOUND)
  list(FILTER sources EXCLUDE REGEX http/no_listener.cpp$)
  set(http_libraries Boost::headers ZLIB::ZLIB)
  set_property(GLOBAL PROPERTY KEEL_HAS_HTTP TRUE)
  set_source_files_properties(http/listener.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION TRUE)
  if(KEEL_SANITIZE STREQUAL "thread")
    # ThreadSanitizer cannot follow Asio's fences. Without them it can only report more.
    set_source_files_properties(http/listener.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_DISABLE_FENCED_BLOCK)
  endif()
else()
  message(STATUS "Boost.Beast or zlib was not found: building without keel serve")
  list(FILTER sources EXCLUDE REGEX "http/(listener|gzip).cpp$")
endif()

# The chat page is built into the program, with two libraries from the system's packages.
find_file(KEEL_MARKDOWN_IT markdown-it.js PATHS /usr/share/javascript/markdown-it NO_CMAKE_FIND_ROOT_PATH)
find_file(KEEL_HIGHLIGHT_JS highlight.min.js PATHS /usr/share/javascript/highlight.js NO_CMAKE_FIND_ROOT_PATH)
if(KEEL_MARKDOWN_IT AND KEEL_HIGHLIGHT_JS)
  file(GLOB page_files CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
  list(APPEND page_files ${KEEL_MARKDOWN_IT} ${KEEL_HIGHLIGHT_JS})
else()
  message(STATUS "markdown-it or highlight.js was not found: building without the chat page")
endif()
add_custom_command(OUTPUT page_files.cpp DEPENDS ${page_files} web/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_files.cpp "-DFILES=${page_files}" -P ${CMAKE_CURRENT_SOURCE_DIR}/web/embed.cmake)
set_source_files_properties(page_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION TRUE)

add_library(keel_server STATIC ${sources} page_files.cpp)
target_include_directories(keel_server PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
  PUBLIC ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(keel_server PRIVATE fmt::fmt ${http_libraries})
