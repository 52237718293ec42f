add_subdirectory(model)
keel_add_tests(zdnn LIBRARIES keel_runtime keel_conformance keel_model_generator keel_zdnn_model_1_1)
target_sources(keel_zdnn_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/process.cpp ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
target_compile_definitions(keel_zdnn_tests PRIVATE
  KEEL_PROGRAM="$<TARGET_FILE:keel_cli>" KEEL_ZDNN_MODELS="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(keel_zdnn_tests keel_cli keel_zdnn_model_1_0)
