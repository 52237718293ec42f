find_package(nlohmann_json 3.11 REQUIRED)

keel_add_layer(models USES graph formats text LIBRARIES nlohmann_json::nlohmann_json)
