keel_add_tests(cli LIBRARIES keel_model_generator)
add_dependencies(keel_cli_tests keel_cli)
set_source_files_properties(process.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_PROGRAM="$<TARGET_FILE:keel_cli>")
