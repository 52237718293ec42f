# Only the headers: both libraries are loaded when a download needs them.
find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

keel_add_layer(hub USES formats)
target_include_directories(keel_hub SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIR})
