add_test(NAME kernels COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:keel_kernels>"
                              -P ${CMAKE_CURRENT_SOURCE_DIR}/no_shared_code.cmake)
set_tests_properties(kernels PROPERTIES LABELS kernels)

add_test(NAME missing_decoder
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/new_type
          -DCXX=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/missing_decoder.cmake)
set_tests_properties(missing_decoder PROPERTIES LABELS kernels)
