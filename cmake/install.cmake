# What `cmake --install` puts in place. The installed tree can be moved.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/keel)

install(TARGETS keel EXPORT keel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS keel_cli)
get_property(modules GLOBAL PROPERTY KEEL_MODULES)
install(TARGETS ${modules} DESTINATION ${CMAKE_INSTALL_LIBDIR}/keel)
if(TARGET keel_rpc_module)
  install(FILES src/rpc/wire/worker.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/keel)
endif()
install(DIRECTORY include/keel TYPE INCLUDE)
install(DIRECTORY DESTINATION ${CMAKE_INSTALL_LIBDIR}/keel/plugins)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.svg)
file(CONFIGURE OUTPUT completion.bash CONTENT "eval \"$(keel completion bash)\"\n")
install(FILES ${PROJECT_BINARY_DIR}/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
  RENAME keel)

file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/keel.pc.in keel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/keel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(EXPORT keel NAMESPACE keel:: FILE keel-targets.cmake DESTINATION ${package_folder})

configure_package_config_file(cmake/keel-config.cmake.in keel-config.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(keel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/keel-config.cmake ${PROJECT_BINARY_DIR}/keel-config-version.cmake
  DESTINATION ${package_folder})
