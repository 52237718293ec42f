keel_add_layer(comm USES device)
