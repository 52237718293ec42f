keel_add_layer(gpu_kernels USES plan)

file(GLOB kernels CONFIGURE_DEPENDS *.cl ${PROJECT_SOURCE_DIR}/src/tensor/grids/*.inc)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
set(dtype_table ${PROJECT_SOURCE_DIR}/src/tensor/dtypes.def)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DTABLE=${dtype_table} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_decoders.cmake
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS check_decoders.cmake ${dtype_table} embed.cmake arguments.h ${kernels}
  COMMENT "Embedding the GPU kernels")
target_sources(keel_gpu_kernels PRIVATE ${embedded})
