add_library(keel_test_support STATIC temp_dir.cpp)
target_include_directories(keel_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(keel_test_support PUBLIC keel_os GTest::gtest_main)

add_library(keel_model_generator STATIC model_generator.cpp model_folder.cpp)
target_link_libraries(keel_model_generator PUBLIC keel_formats keel_test_support)
