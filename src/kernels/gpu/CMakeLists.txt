keel_add_layer(gpu_kernels USES plan)

file(GLOB kernels CONFIGURE_DEPENDS *.cl)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake arguments.h ${kernels}
  COMMENT "Embedding the GPU kernels")
target_sources(keel_gpu_kernels PRIVATE ${embedded})
