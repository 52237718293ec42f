# What `cmake --install` puts in place. The installed tree can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/keel)
file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(keel_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_program}")

install(TARGETS keel EXPORT keel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS keel_cli)
install(DIRECTORY include/keel TYPE INCLUDE)
install(DIRECTORY DESTINATION ${CMAKE_INSTALL_LIBDIR}/keel/plugins)
install(FILES LICENSE TYPE DOC)
install(EXPORT keel NAMESPACE keel:: FILE keel-targets.cmake DESTINATION ${package_folder})

configure_package_config_file(cmake/keel-config.cmake.in keel-config.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(keel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/keel-config.cmake ${PROJECT_BINARY_DIR}/keel-config-version.cmake
  DESTINATION ${package_folder})
