keel_add_layer(placement USES backends exec models)
