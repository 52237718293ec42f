keel_add_tests(runtime LIBRARIES keel_runtime keel_model_generator LABELS engine concurrent)
target_sources(keel_runtime_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
