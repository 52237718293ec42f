keel_add_layer(jinja USES os
  LIBRARIES ${KEEL_UTF8PROC_LIBRARY})
target_include_directories(keel_jinja SYSTEM PRIVATE ${KEEL_UTF8PROC_INCLUDE_DIR})
