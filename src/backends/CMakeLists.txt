keel_add_layer(backends USES reference)
