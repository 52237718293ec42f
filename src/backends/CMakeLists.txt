keel_add_layer(backends USES cuda opencl cpu reference hostile zdnn)
