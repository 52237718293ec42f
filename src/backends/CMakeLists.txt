keel_add_layer(backends USES plan cuda opencl cpu reference hostile zdnn)
