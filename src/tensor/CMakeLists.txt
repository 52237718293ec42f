keel_add_layer(tensor USES base)
