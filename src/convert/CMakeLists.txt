keel_add_layer(convert USES models)
