find_package(nlohmann_json 3.11 REQUIRED)

keel_add_layer(jinja USES os
  LIBRARIES nlohmann_json::nlohmann_json ${KEEL_UTF8PROC_LIBRARY})
target_include_directories(keel_jinja SYSTEM PRIVATE ${KEEL_UTF8PROC_INCLUDE_DIR})
