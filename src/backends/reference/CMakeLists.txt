keel_add_layer(reference USES plan)
