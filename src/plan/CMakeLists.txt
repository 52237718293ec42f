keel_add_layer(plan USES device)
