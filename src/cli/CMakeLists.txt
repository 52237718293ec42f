find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(keel_cli ${sources})
target_include_directories(keel_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel_cli PRIVATE keel CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
