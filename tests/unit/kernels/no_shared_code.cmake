# An inline function that is left in a file compiled for one instruction set is a weak symbol, which
# the linker may choose for every caller. Keel would then crash on older processors.
list(FILTER OBJECTS INCLUDE REGEX "/isa/")
if(NOT OBJECTS)
  message(FATAL_ERROR "there are no kernel objects")
endif()
list(FILTER OBJECTS EXCLUDE REGEX "/portable")
foreach(object ${OBJECTS})
  execute_process(COMMAND ${NM} --demangle ${object} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " W [^\n]*|_GLOBAL__sub_I[^\n]*" shared "${symbols}")
  # Sanitizers register their globals at start-up, in code that uses no vectors.
  list(FILTER shared EXCLUDE REGEX "_GLOBAL__sub_I_00099")
  if(shared)
    message(FATAL_ERROR "${object} has code that may run on any processor: ${shared}")
  endif()
endforeach()
