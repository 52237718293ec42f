keel_add_tests(grammar LIBRARIES keel_grammar LABELS parses)
