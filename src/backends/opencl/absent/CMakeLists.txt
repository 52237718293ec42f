keel_add_layer(opencl USES device)
