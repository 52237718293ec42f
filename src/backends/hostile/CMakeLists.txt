keel_add_layer(hostile USES device)
