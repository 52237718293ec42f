keel_add_layer(base LIBRARIES fmt::fmt)
