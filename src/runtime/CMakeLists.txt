keel_add_layer(runtime USES cache convert hub placement sampling)
