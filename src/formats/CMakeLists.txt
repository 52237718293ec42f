keel_add_layer(formats USES tensor FOLDERS gguf safetensors)
