keel_add_layer(exec USES plan)
