find_package(nlohmann_json 3.11 REQUIRED)

keel_add_layer(base LIBRARIES fmt::fmt nlohmann_json::nlohmann_json)
