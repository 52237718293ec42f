find_package(nlohmann_json 3.11 REQUIRED)

keel_add_layer(formats USES base tensor LIBRARIES nlohmann_json::nlohmann_json)
