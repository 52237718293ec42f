keel_add_layer(cuda USES device)
