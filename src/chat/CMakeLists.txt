keel_add_layer(chat USES grammar jinja runtime)
