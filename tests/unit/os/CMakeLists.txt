keel_add_tests(os LIBRARIES rapidcheck LABELS concurrent)
