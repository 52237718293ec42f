# keel_add_layer(NAME [USES layer...] [FOLDERS subfolder...] [LIBRARIES library...])
#
# Makes the static library keel_NAME from the .cpp files in the calling folder and the named
# subfolders. Tests link single layers, so that they build only what they test; libkeel is all of them.
function(keel_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES;FOLDERS;LIBRARIES")
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})
  add_library(keel_${name} STATIC ${sources})
  target_include_directories(keel_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM ARG_USES PREPEND keel_)
  target_link_libraries(keel_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY KEEL_LAYERS keel_${name})
  set_property(GLOBAL APPEND PROPERTY KEEL_LIBRARIES ${ARG_LIBRARIES})
endfunction()

# keel_set_test_environment(TEST [VARIABLE=VALUE...])
function(keel_set_test_environment name)
  set(leaks "suppressions='${PROJECT_SOURCE_DIR}/tests/support/foreign_leaks.txt':print_suppressions=0")
  # Up to GCC 13, LeakSanitizer takes a module's thread-local block that happens to start 16 bytes into a page
  # for one with an old glibc's header, and crashes. It still reaches such blocks as the loader's allocations.
  string(APPEND leaks ":intercept_tls_get_addr=0")
  # PoCL's usual cache. The programs that tests start have an empty home, and would compile every kernel again.
  set(caches $ENV{XDG_CACHE_HOME} $ENV{HOME}/.cache)
  list(GET caches 0 cache)
  set(variables RC_PARAMS=seed=1 LSAN_OPTIONS=${leaks} POCL_CACHE_DIR=${cache}/pocl/kcache ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${variables}")
endfunction()

# keel_add_tests(NAME [LIBRARIES library...] [LABELS label...])
#
# Makes the GoogleTest program keel_NAME_tests from the .cpp files in the calling folder. It is one
# CTest test, labelled NAME. The label `concurrent` selects it for ThreadSanitizer.
function(keel_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "LIBRARIES;LABELS")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(target keel_${name}_tests)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE keel_test_support ${ARG_LIBRARIES})
  add_test(NAME ${name} COMMAND ${target})
  keel_set_test_environment(${name})
  set_tests_properties(${name} PROPERTIES LABELS "${name};${ARG_LABELS}")
  if("concurrent" IN_LIST ARG_LABELS)
    add_dependencies(keel_concurrent_tests ${target})
  endif()
endfunction()
