keel_add_tests(base LIBRARIES rapidcheck LABELS concurrent)
