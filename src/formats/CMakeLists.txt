find_package(nlohmann_json 3.11 REQUIRED)

keel_add_layer(formats USES tensor FOLDERS gguf safetensors LIBRARIES nlohmann_json::nlohmann_json)
