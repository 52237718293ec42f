keel_add_tests(chat LIBRARIES keel_chat keel_engine_helpers LABELS engine parses)
