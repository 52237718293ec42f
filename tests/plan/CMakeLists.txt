keel_add_tests(plan LIBRARIES keel_plan rapidcheck)
