keel_add_tests(text LIBRARIES keel_text rapidcheck LABELS concurrent)
