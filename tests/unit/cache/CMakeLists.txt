keel_add_tests(cache LIBRARIES keel_cache LABELS engine)
