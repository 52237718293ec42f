keel_add_tests(chat LIBRARIES keel_chat keel_model_generator LABELS engine)
target_sources(keel_chat_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
