# `keel serve`, as its clients see it. Under a sanitizer, a report fails the server's exit.

if(NOT TARGET keel_http_module)
  return()
endif()
add_test(NAME server COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest -W ignore::DeprecationWarning ${CMAKE_CURRENT_SOURCE_DIR})
keel_set_test_environment(server KEEL_BUILD=${PROJECT_BINARY_DIR} KEEL_SANITIZE=${KEEL_SANITIZE})
set_tests_properties(server PROPERTIES LABELS "server;concurrent")
add_dependencies(keel_concurrent_tests keel_cli)
