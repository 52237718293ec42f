keel_add_tests(recorded LIBRARIES keel_engine)
target_compile_definitions(keel_recorded_tests PRIVATE KEEL_RECORDED="${CMAKE_CURRENT_SOURCE_DIR}")
