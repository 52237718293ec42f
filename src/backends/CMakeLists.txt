keel_add_layer(backends USES plan cuda vulkan opencl cpu reference hostile zdnn)
