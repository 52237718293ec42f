keel_add_tests(chat LIBRARIES keel_chat keel_scheduler keel_engine_helpers LABELS engine parses)
