find_path(KEEL_PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(KEEL_PCRE2_LIBRARY pcre2-8 REQUIRED)

keel_add_layer(text USES base LIBRARIES ${KEEL_PCRE2_LIBRARY})
target_include_directories(keel_text SYSTEM PRIVATE ${KEEL_PCRE2_INCLUDE_DIR})
