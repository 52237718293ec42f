keel_add_layer(exec USES comm plan)
