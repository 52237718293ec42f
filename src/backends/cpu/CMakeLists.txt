keel_add_layer(cpu USES plan kernels)
