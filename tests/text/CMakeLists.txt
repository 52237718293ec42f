keel_add_tests(text LIBRARIES keel_text keel_jinja rapidcheck LABELS concurrent)
