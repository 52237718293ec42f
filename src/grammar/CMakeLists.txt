keel_add_layer(grammar USES formats)
