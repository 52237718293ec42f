# Installs Keel, moves the installed tree, and builds and installs examples/blas against it alone.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

unset(ENV{DESTDIR})
file(REMOVE_RECURSE "${WORK}")
run(${CMAKE_COMMAND} --install "${BUILD}" --prefix "${WORK}/first")
file(RENAME "${WORK}/first" "${PREFIX}")
file(COPY "${SOURCE}/examples/blas" DESTINATION "${WORK}")
run(${CMAKE_COMMAND} -S "${WORK}/blas" -B "${WORK}/blas/build" -G "${GENERATOR}" -DCMAKE_BUILD_TYPE=Release
    "-DCMAKE_PREFIX_PATH=${PREFIX}" "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}")
run(${CMAKE_COMMAND} --build "${WORK}/blas/build")
run(${CMAKE_COMMAND} --install "${WORK}/blas/build")
