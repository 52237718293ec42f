# The whole project once more, compiled for big-endian s390x and run under qemu-user.
set(KEEL_S390X_ROOT "" CACHE PATH "Unpacked s390x packages, for the tests on that processor")
find_program(KEEL_S390X_COMPILER s390x-linux-gnu-g++)
find_program(KEEL_QEMU_S390X qemu-s390x)
set(folder ${PROJECT_BINARY_DIR}/s390x)
set(system /usr/s390x-linux-gnu)

keel_add_tests(s390x LIBRARIES keel_process)
if(NOT KEEL_S390X_COMPILER OR NOT KEEL_QEMU_S390X OR NOT EXISTS ${KEEL_S390X_ROOT}/usr)
  return() # The tests report themselves as skipped.
endif()
set_tests_properties(s390x PROPERTIES COST 300) # The longest test starts first.
set_property(TEST s390x APPEND PROPERTY ENVIRONMENT
  KEEL_QEMU_S390X=${KEEL_QEMU_S390X} KEEL_S390X_SYSTEM=${system} KEEL_S390X_BUILD=${folder})

# qemu 7.2 garbles the address of a SIGBUS, so a mapped file cannot be cut short. The mutations are slow.
set(left_out "Convert.AFailureMidwayLeavesNothing:Mutation*")
set(targets keel_cli keel_zdnn_model_1_0 keel_zdnn_model_1_1)
foreach(name ${KEEL_BYTE_ORDER_TESTS})
  list(APPEND targets keel_${name}_tests)
  keel_add_test(s390x_${name} LABELS s390x ENVIRONMENT GCONV_PATH=${KEEL_S390X_ROOT}/usr/lib/s390x-linux-gnu/gconv
    COMMAND ${KEEL_QEMU_S390X} -L ${system} ${folder}/tests/unit/${name}/keel_${name}_tests --gtest_filter=-${left_out})
endforeach()

include(ExternalProject)
ExternalProject_Add(keel_s390x
  SOURCE_DIR ${PROJECT_SOURCE_DIR}
  BINARY_DIR ${folder}
  CMAKE_ARGS --toolchain ${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake -DKEEL_S390X_ROOT=${KEEL_S390X_ROOT}
             -DCMAKE_BUILD_TYPE=Emulated -DKEEL_WERROR=${KEEL_WERROR} -DKEEL_UNITY_BUILD=${KEEL_UNITY_BUILD}
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --parallel 2 --target ${targets}
  BUILD_ALWAYS ON
  INSTALL_COMMAND "")
