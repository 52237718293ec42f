keel_add_layer(sampling USES base)
