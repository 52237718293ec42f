# The OpenCL kernels on a simulator that reports races and accesses out of bounds.
keel_add_test(oclgrind COMMAND keel_opencl_tests --gtest_filter=*Oclgrind*)
