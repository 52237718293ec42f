keel_add_layer(base LIBRARIES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# Only the headers: the library is loaded when a device names a NUMA node.
find_path(KEEL_HWLOC_INCLUDE_DIR hwloc/autogen/config.h)
if(KEEL_HWLOC_INCLUDE_DIR)
  target_include_directories(keel_base SYSTEM PRIVATE ${KEEL_HWLOC_INCLUDE_DIR})
  target_compile_definitions(keel_base PRIVATE KEEL_HAVE_HWLOC)
endif()
