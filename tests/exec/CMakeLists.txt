keel_add_tests(exec LIBRARIES keel_exec keel_backends)
