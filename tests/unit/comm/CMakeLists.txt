keel_add_tests(comm LIBRARIES keel_comm LABELS concurrent)
