# cmake -DREPORT=FILE -P assemble.cmake -- COMMAND...
# Runs nvcc, and keeps what ptxas says about each kernel's registers and memory.
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(i RANGE 5 ${last})
  list(APPEND command "${CMAKE_ARGV${i}}")
endforeach()
execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE report ERROR_VARIABLE report)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${report}")
endif()
file(WRITE ${REPORT} "${report}")
