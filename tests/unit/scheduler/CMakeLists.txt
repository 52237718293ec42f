keel_add_tests(scheduler LIBRARIES keel_scheduler keel_model_generator LABELS engine concurrent)
target_sources(keel_scheduler_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
