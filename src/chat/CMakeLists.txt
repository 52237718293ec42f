keel_add_layer(chat USES jinja runtime)
