# `keel serve`, as its clients see it. Under a sanitizer, a report fails the server's exit.

get_property(has_http GLOBAL PROPERTY KEEL_HAS_HTTP)
if(NOT has_http)
  keel_skip_test(server "Boost.Beast or zlib is not installed")
  return()
endif()
keel_add_test(server COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest -W ignore::DeprecationWarning ${CMAKE_CURRENT_SOURCE_DIR}
  BUILDS keel_cli LABELS parses concurrent ENVIRONMENT KEEL_BUILD=${PROJECT_BINARY_DIR} KEEL_SANITIZE=${KEEL_SANITIZE})
set_tests_properties(server PROPERTIES COST 300) # The longest test starts first.
