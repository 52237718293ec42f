add_test(NAME kernels COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:keel_kernels>"
                              -P ${CMAKE_CURRENT_SOURCE_DIR}/no_shared_code.cmake)
set_tests_properties(kernels PROPERTIES LABELS kernels)
