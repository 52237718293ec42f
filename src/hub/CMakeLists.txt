# Only the headers: the library is loaded when a download needs it.
find_package(CURL 7.62 REQUIRED)

keel_add_layer(hub USES formats)
target_include_directories(keel_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
