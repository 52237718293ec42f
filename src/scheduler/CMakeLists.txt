keel_add_layer(scheduler USES grammar runtime FOLDERS speculation)
