keel_add_tests(plan LIBRARIES keel_plan keel_backends rapidcheck)
