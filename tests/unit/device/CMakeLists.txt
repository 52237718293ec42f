keel_add_tests(device LIBRARIES keel_device LABELS concurrent)
