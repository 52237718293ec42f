find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

keel_add_layer(formats USES base tensor LIBRARIES nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
