keel_add_layer(runtime USES convert hub placement sampling)
