keel_add_layer(os USES base LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})

# Only the headers: the library is loaded when a device names a NUMA node.
find_path(KEEL_HWLOC_INCLUDE_DIR hwloc/autogen/config.h)
if(KEEL_HWLOC_INCLUDE_DIR)
  target_include_directories(keel_os SYSTEM PRIVATE ${KEEL_HWLOC_INCLUDE_DIR})
  target_compile_definitions(keel_os PRIVATE KEEL_HAVE_HWLOC)
endif()
