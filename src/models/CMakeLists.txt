keel_add_layer(models USES graph formats text)
