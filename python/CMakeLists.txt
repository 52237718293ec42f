# The wheel: the package with its native module, and libkeel and the `keel` program inside it.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

block()
  set(CMAKE_UNITY_BUILD OFF) # nanobind's own sources are not written for it.
  file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
  nanobind_add_module(_keel NB_SUPPRESS_WARNINGS ${sources})
endblock()
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_keel PRIVATE keel::keel)
set_target_properties(_keel PROPERTIES INSTALL_RPATH $ORIGIN/lib UNITY_BUILD ${KEEL_UNITY_BUILD})

if(SKBUILD)
  install(TARGETS _keel DESTINATION .)
  install(TARGETS keel LIBRARY DESTINATION lib NAMELINK_SKIP)
  install(TARGETS keel_cli DESTINATION bin)
  get_property(modules GLOBAL PROPERTY KEEL_MODULES)
  install(TARGETS ${modules} DESTINATION lib/keel)

  # The wheel carries its small libraries. Unlike a RUNPATH, an RPATH also finds the libraries that those need.
  set_target_properties(keel PROPERTIES INSTALL_RPATH $ORIGIN)
  set_target_properties(keel_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  set_target_properties(${modules} PROPERTIES INSTALL_RPATH $ORIGIN/..)
  set_property(TARGET keel keel_cli ${modules} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
  list(TRANSFORM modules REPLACE .+ $<TARGET_FILE:\\0> OUTPUT_VARIABLE module_files)
  install(CODE "set(keel_binaries \"$<TARGET_FILE:keel>;${module_files}\")")
  install(SCRIPT bundle_libraries.cmake)
endif()
