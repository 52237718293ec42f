# The module that links Open MPI. Without it, Keel splits a model only between one process's devices.

find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(KEEL_MPI QUIET IMPORTED_TARGET GLOBAL ompi-c)
endif()
if(NOT KEEL_MPI_FOUND)
  message(STATUS "Open MPI was not found: building without support for mpirun")
  return()
endif()

add_library(keel_mpi_module MODULE comm/mpi/network.cpp)
target_include_directories(keel_mpi_module PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(keel_mpi_module PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(keel_mpi_module PRIVATE keel keel_module_support PkgConfig::KEEL_MPI)
set_target_properties(keel_mpi_module PROPERTIES
  PREFIX "" OUTPUT_NAME mpi-${PROJECT_VERSION} INSTALL_RPATH "$ORIGIN/.."
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
