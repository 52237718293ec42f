keel_add_layer(backends USES cpu reference)
