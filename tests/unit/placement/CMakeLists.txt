keel_add_tests(placement LIBRARIES keel_runtime keel_model_generator LABELS engine concurrent)
target_sources(keel_placement_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
