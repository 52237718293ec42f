# Each helper is compiled once. Most name no layer here, because a test may take the layers from keel_unhidden.

add_library(keel_test_support STATIC paths.cpp temp_dir.cpp)
target_include_directories(keel_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(keel_test_support PUBLIC keel_os GTest::gtest)
set_source_files_properties(paths.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS "KEEL_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\";KEEL_BUILD_FOLDER=\"${PROJECT_BINARY_DIR}\"")

add_library(keel_model_generator STATIC model_generator.cpp model_families.cpp model_folder.cpp)
target_link_libraries(keel_model_generator PUBLIC keel_conformance keel_formats keel_test_support)

if(CMAKE_CROSSCOMPILING)
  return()
endif()

add_library(keel_process STATIC process.cpp)
target_link_libraries(keel_process PUBLIC keel_model_generator)
add_dependencies(keel_process keel_cli)

add_library(keel_engine_helpers OBJECT engine_helpers.cpp)
target_link_libraries(keel_engine_helpers PUBLIC keel_model_generator)

if(TARGET keel_rpc)
  add_library(keel_local_worker OBJECT local_worker.cpp)
  target_link_libraries(keel_local_worker PUBLIC keel_rpc keel_unhidden keel_model_generator)
endif()

add_library(keel_sweep OBJECT out_of_memory/allocator.cpp out_of_memory/journey.cpp)
target_link_libraries(keel_sweep PUBLIC keel_runtime keel_model_generator)
# The replacements for the C library's functions must be seen by every library, and stacks need names.
target_link_options(keel_sweep INTERFACE -rdynamic)
set_source_files_properties(out_of_memory/allocator.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-builtin;-fno-sanitize=all")
if(KEEL_SANITIZE)
  set_source_files_properties(out_of_memory/allocator.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_SANITIZED)
endif()
