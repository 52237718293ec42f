# How a folder declares its tests. Each has its name as a label, and these labels select it for more runs:
# `parses` for AddressSanitizer in .ci/run, and `concurrent` for ThreadSanitizer. `slow_concurrent` is for one that
# takes minutes under ThreadSanitizer, so that only .ci/full runs it there.

foreach(label parses concurrent slow_concurrent)
  add_custom_target(keel_${label}_tests)
endforeach()
add_dependencies(keel_slow_concurrent_tests keel_concurrent_tests)

# keel_add_test(NAME COMMAND argument... [BUILDS target...] [LABELS label...] [ENVIRONMENT variable=value...])
function(keel_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "COMMAND;BUILDS;LABELS;ENVIRONMENT")
  set(leaks "suppressions='${PROJECT_SOURCE_DIR}/tests/support/foreign_leaks.txt':print_suppressions=0")
  # Up to GCC 13, LeakSanitizer takes a module's thread-local block that happens to start 16 bytes into a page
  # for one with an old glibc's header, and crashes. It still reaches such blocks as the loader's allocations.
  string(APPEND leaks ":intercept_tls_get_addr=0")
  # These are PoCL's and Mesa's usual caches. The programs that tests start have an empty home, and would compile every
  # kernel again.
  set(caches $ENV{XDG_CACHE_HOME} $ENV{HOME}/.cache)
  list(GET caches 0 cache)
  # GoogleTest and pytest write a report, from which CI learns which cases were skipped.
  set(report ${PROJECT_BINARY_DIR}/reports/${name}.xml)
  set(variables RC_PARAMS=seed=1 LSAN_OPTIONS=${leaks} POCL_CACHE_DIR=${cache}/pocl/kcache
    MESA_SHADER_CACHE_DIR=${cache}
    GTEST_OUTPUT=xml:${report} "PYTEST_ADDOPTS=--junitxml='${report}'" ${ARG_ENVIRONMENT})

  add_test(NAME ${name} COMMAND ${ARG_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${variables}" LABELS "${name};${ARG_LABELS}")
  foreach(label parses concurrent slow_concurrent)
    if(ARG_BUILDS AND label IN_LIST ARG_LABELS)
      add_dependencies(keel_${label}_tests ${ARG_BUILDS})
    endif()
  endforeach()
endfunction()

# keel_add_tests(NAME [LIBRARIES library...] [LABELS label...] [FILTER pattern])
#
# Makes the GoogleTest program keel_NAME_tests from the .cpp files in the calling folder, as one CTest test.
function(keel_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "FILTER" "LIBRARIES;LABELS")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(target keel_${name}_tests)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE ${ARG_LIBRARIES} keel_test_support GTest::gtest_main)
  list(TRANSFORM ARG_FILTER PREPEND --gtest_filter=)
  keel_add_test(${name} COMMAND ${target} ${ARG_FILTER} BUILDS ${target} LABELS ${ARG_LABELS})
endfunction()

# keel_skip_test(NAME REASON)
#
# Stands in for tests that cannot be built here, so that they are reported as skipped and not forgotten.
function(keel_skip_test name reason)
  keel_add_test(${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}" LABELS ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
endfunction()
