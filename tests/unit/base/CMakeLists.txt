keel_add_tests(base LIBRARIES rapidcheck LABELS parses)
