keel_add_layer(engine USES backends exec hub jinja models)
