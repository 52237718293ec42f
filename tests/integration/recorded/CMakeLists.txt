# The suites `cuda` and `zdnn` run the cases that need their emulators.
keel_add_tests(recorded LIBRARIES keel_runtime keel_engine_helpers keel_process FILTER -*Zdnn*:*Cuda*)
if(TARGET keel_mpi_tests)
  target_compile_definitions(keel_recorded_tests PRIVATE KEEL_MPIRUN="${KEEL_MPIRUN}")
endif()
