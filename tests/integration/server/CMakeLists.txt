# `keel serve`, as its clients see it. Under a sanitizer, a report fails the server's exit.

if(NOT TARGET keel_http_module)
  keel_skip_test(server "cpp-httplib is not installed")
  return()
endif()
keel_add_test(server COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest -W ignore::DeprecationWarning ${CMAKE_CURRENT_SOURCE_DIR}
  BUILDS keel_cli LABELS parses concurrent ENVIRONMENT KEEL_BUILD=${PROJECT_BINARY_DIR} KEEL_SANITIZE=${KEEL_SANITIZE})
set_tests_properties(server PROPERTIES COST 300) # The longest test starts first.
