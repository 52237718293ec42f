foreach(major 4 10)
  set(recordings ${CMAKE_CURRENT_BINARY_DIR}/recorded-${major})
  file(REMOVE_RECURSE ${recordings})
  file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/recorded-${major}.tar.xz DESTINATION ${recordings})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS recorded-${major}.tar.xz)
endforeach()

keel_add_tests(ggml LIBRARIES keel_ggml_worker keel_runtime keel_engine_helpers keel_process LABELS parses concurrent)
