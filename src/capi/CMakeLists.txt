keel_add_layer(capi USES engine)
