keel_add_tests(jinja LIBRARIES keel_jinja LABELS parses)
