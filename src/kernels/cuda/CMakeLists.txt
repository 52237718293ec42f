keel_add_layer(cuda_kernels USES gpu_kernels)

set(nvcc_flags -std=c++20 -arch=compute_75 -fmad=false -I${PROJECT_SOURCE_DIR}/src
  -diag-suppress=177) # A module does not use every function of the files that it includes.
if(KEEL_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()
set(targets -gencode=arch=compute_75,code=compute_75)
foreach(architecture ${KEEL_CUDA_ARCHITECTURES})
  list(APPEND targets -gencode=arch=compute_75,code=sm_${architecture})
endforeach()

set(declarations "")
set(lookups "")
foreach(module ${KEEL_CUDA_MODULES})
  keel_cuda_module(${module} source macros)
  list(TRANSFORM macros PREPEND -D)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${module})
  add_custom_command(OUTPUT ${stem}.ptx
    COMMAND ${KEEL_NVCC} -ptx ${nvcc_flags} ${macros} -MD -MF ${stem}.d -o ${stem}.ptx ${source}
    DEPENDS ${source} DEPFILE ${stem}.d COMMENT "Compiling the CUDA module ${module}")
  add_custom_command(OUTPUT ${stem}.fatbin BYPRODUCTS ${stem}.txt
    COMMAND ${CMAKE_COMMAND} -DREPORT=${stem}.txt -P ${CMAKE_CURRENT_SOURCE_DIR}/assemble.cmake --
            ${KEEL_NVCC} -fatbin ${targets} -Xptxas=-v -o ${stem}.fatbin ${stem}.ptx
    DEPENDS ${stem}.ptx assemble.cmake COMMENT "Assembling the CUDA module ${module}")
  list(APPEND images ${stem}.fatbin)
  set(symbol keel_cuda_${module})
  string(APPEND declarations
    "asm(R\"(.pushsection .rodata\n.balign 16\n${symbol}: .incbin \"${stem}.fatbin\"\n.popsection)\");\n"
    "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];\n")
  string(APPEND lookups "  if (name == \"${module}\") return ${symbol};\n")
endforeach()

set(embedded ${CMAKE_CURRENT_BINARY_DIR}/images.cpp)
file(CONFIGURE OUTPUT ${embedded} @ONLY CONTENT "#include \"kernels/cuda/images.h\"

@declarations@
const void* keel::cuda::module_image(std::string_view name) {
@lookups@  return nullptr;
}
")
target_sources(keel_cuda_kernels PRIVATE ${embedded})
set_source_files_properties(${embedded} PROPERTIES OBJECT_DEPENDS "${images}" SKIP_UNITY_BUILD_INCLUSION ON)
