add_subdirectory(model)
keel_add_tests(zdnn LIBRARIES keel_runtime keel_conformance keel_engine_helpers keel_process keel_zdnn_model_1_1)
add_dependencies(keel_zdnn_tests keel_zdnn_model_1_0)
keel_add_test(zdnn_recorded COMMAND keel_recorded_tests --gtest_filter=*Zdnn* LABELS zdnn)
