keel_add_layer(cache USES models)
