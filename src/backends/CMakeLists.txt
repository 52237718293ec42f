keel_add_layer(backends USES opencl cpu reference hostile)
