keel_add_layer(device USES graph)
