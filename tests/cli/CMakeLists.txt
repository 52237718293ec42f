keel_add_tests(cli LIBRARIES keel_model_generator)
add_dependencies(keel_cli_tests keel_cli)
target_compile_definitions(keel_cli_tests PRIVATE KEEL_PROGRAM="$<TARGET_FILE:keel_cli>")
