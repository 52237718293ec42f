# A software model of libzdnn, for tests only: it is never installed. Each version is a libzdnn.so.0 in a
# folder of its own.
foreach(version 1_0 1_1)
  set(target keel_zdnn_model_${version})
  add_library(${target} SHARED matmul.cpp queries.cpp state.cpp tensors.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE ZDNN_MODEL_${version})
  target_compile_options(${target} PRIVATE -O3)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME zdnn SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/zdnn/${version})
endforeach()
set_target_properties(keel_zdnn_model_1_0 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
