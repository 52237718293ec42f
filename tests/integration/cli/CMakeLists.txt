keel_add_tests(cli LIBRARIES keel_process LABELS parses)
