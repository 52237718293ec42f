keel_add_layer(graph USES tensor)
