set(recordings ${CMAKE_CURRENT_BINARY_DIR}/recorded)
file(REMOVE_RECURSE ${recordings})
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/recorded.tar.xz DESTINATION ${recordings})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS recorded.tar.xz)

keel_add_tests(ggml LIBRARIES keel_ggml_worker keel_runtime keel_model_generator LABELS concurrent)
target_sources(keel_ggml_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/process.cpp ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
target_compile_definitions(keel_ggml_tests PRIVATE KEEL_PROGRAM="$<TARGET_FILE:keel_cli>" KEEL_RECORDINGS="${recordings}")
add_dependencies(keel_ggml_tests keel_cli)
