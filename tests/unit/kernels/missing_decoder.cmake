# cmake -DROOT=FOLDER -DWORK=FOLDER -DCXX=COMPILER -P missing_decoder.cmake
# Adds a weight type to copies of dtype.h and dtypes.def, and checks that each step that is then left out
# stops the build with the type's name.

function(expect_failure what)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(status EQUAL 0 OR NOT output MATCHES "${what}" OR NOT output MATCHES "NEW_TYPE")
    message(FATAL_ERROR "Expected an error with NEW_TYPE and '${what}', and got ${status}:\n${output}")
  endif()
endfunction()

# Writes a copy of FOLDER/FILE to WORK/FILE, with a new line before the one that starts with `next`.
function(insert_line folder file next line)
  file(READ ${ROOT}/${folder}/${file} text)
  string(REPLACE "\n${next}" "\n${line}\n${next}" text "${text}")
  file(WRITE ${WORK}/${file} "${text}")
endfunction()

file(REMOVE_RECURSE ${WORK})
set(compile ${CXX} -std=c++20 -fsyntax-only -Wfatal-errors -I${WORK} -I${ROOT}/include -I${ROOT}/src)

# GGUF has retired the id 4, so no real type will take it.
insert_line(include keel/tensor/dtype.h "  kF32 =" "  kNEW_TYPE = 4,")
expect_failure("-W(error=)?switch" ${compile} ${ROOT}/src/tensor/dtype.cpp)

insert_line(src tensor/dtypes.def "KEEL_DTYPE(F32,"
  "KEEL_DTYPE(NEW_TYPE, kWeight, 32, 34, kNone, {kF16Scale, 2}, {kBytes, 32})")
expect_failure("has no CPU decoder" ${compile} ${ROOT}/src/kernels/cpu/isa/portable.cpp)
expect_failure("has no GPU decoder"
  ${CMAKE_COMMAND} -DTABLE=${WORK}/tensor/dtypes.def -P ${ROOT}/src/kernels/gpu/check_decoders.cmake)
