keel_add_tests(cli LIBRARIES keel_model_generator)
target_sources(keel_cli_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/process.cpp)
add_dependencies(keel_cli_tests keel_cli)
target_compile_definitions(keel_cli_tests PRIVATE KEEL_PROGRAM="$<TARGET_FILE:keel_cli>")
