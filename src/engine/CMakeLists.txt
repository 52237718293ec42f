keel_add_layer(engine USES backends exec grammar hub jinja models)
