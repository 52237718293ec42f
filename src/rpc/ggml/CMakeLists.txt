keel_add_layer(ggml_worker USES exec)
