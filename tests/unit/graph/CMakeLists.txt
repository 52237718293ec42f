keel_add_tests(graph LIBRARIES keel_graph rapidcheck)
