include(GNUInstallDirs)
set(work ${CMAKE_CURRENT_BINARY_DIR}/work)
set(prefix "${work}/moved prefix")

keel_add_tests(plugins LIBRARIES keel_process)
set_property(TEST plugins APPEND PROPERTY ENVIRONMENT "KEEL_PROGRAM=${prefix}/${CMAKE_INSTALL_BINDIR}/keel")

function(keel_add_sample name source)
  add_library(keel_${name}_plugin MODULE samples/${source})
  target_link_libraries(keel_${name}_plugin PRIVATE keel::keel)
  set_target_properties(keel_${name}_plugin PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  add_dependencies(keel_plugins_tests keel_${name}_plugin)
endfunction()

keel_add_sample(sample sample.cpp)
keel_add_sample(hidden sample.cpp)
target_link_options(keel_hidden_plugin PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/samples/hide_all.map)
keel_add_sample(unresolved unresolved.cpp)
keel_add_sample(stale unresolved.cpp)
target_compile_definitions(keel_stale_plugin PRIVATE STAMPED_VERSION="0.0.7")

set(flags "-Wall -Wextra $<$<BOOL:${KEEL_WERROR}>:-Werror>")
if(KEEL_SANITIZE)
  string(APPEND flags " -fsanitize=${KEEL_SANITIZE} -fno-sanitize-recover=all -Wno-maybe-uninitialized")
endif()
add_test(NAME install COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${work} -DPREFIX=${prefix}
  -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${flags}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/install_example.cmake)
set_tests_properties(install PROPERTIES LABELS plugins FIXTURES_SETUP installed TIMEOUT 900)
set_tests_properties(plugins PROPERTIES FIXTURES_REQUIRED installed)

# The example once more, for the tests that load it into their own process.
find_package(PkgConfig)
pkg_check_modules(KEEL_OPENBLAS QUIET IMPORTED_TARGET openblas)
if(KEEL_OPENBLAS_FOUND)
  add_library(keel_blas_example MODULE ${PROJECT_SOURCE_DIR}/examples/blas/blas.cpp)
  target_link_libraries(keel_blas_example PRIVATE keel::keel PkgConfig::KEEL_OPENBLAS)
  set_target_properties(keel_blas_example PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/example)
endif()
