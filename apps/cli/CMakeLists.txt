find_package(CLI11 2.1 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_cli ${sources})
target_include_directories(keel_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel_cli PRIVATE keel_server CLI11::CLI11)

# The program uses more than libkeel exports, so it holds the layers itself. It answers to the library's name,
# so that modules and plug-ins bind to it and no second Keel is loaded.
keel_take_layers(keel_cli)
target_link_options(keel_cli PRIVATE LINKER:--export-dynamic LINKER:-soname,libkeel.so.${PROJECT_VERSION_MAJOR})
file(RELATIVE_PATH installed_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(library_folder.cpp PROPERTIES
  COMPILE_DEFINITIONS KEEL_INSTALLED_LIBRARIES="${installed_libraries}" SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
