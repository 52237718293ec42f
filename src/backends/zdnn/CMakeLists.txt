keel_add_layer(zdnn USES plan)
