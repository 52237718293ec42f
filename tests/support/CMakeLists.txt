add_library(keel_test_support STATIC temp_dir.cpp)
target_include_directories(keel_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(keel_test_support PUBLIC keel_base GTest::gtest_main)
