keel_add_tests(tensor LIBRARIES keel_tensor)
