keel_add_layer(cuda_kernels USES gpu_kernels)

set(nvcc_flags -std=c++20 -arch=compute_75 -fmad=false -I${PROJECT_SOURCE_DIR}/src
  -diag-suppress=177) # A module does not use every function of the files that it includes.
if(KEEL_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()
# Turing gets the code for compute_75, and all later cards that for compute_80.
set(targets -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=compute_80)
foreach(architecture ${KEEL_CUDA_ARCHITECTURES})
  set(virtual 80)
  if(architecture LESS 80)
    set(virtual 75)
  endif()
  list(APPEND targets -gencode=arch=compute_${virtual},code=sm_${architecture})
endforeach()

list(JOIN targets "\n" targets)
file(CONFIGURE OUTPUT targets.rsp CONTENT "${targets}\n")

# ccache runs the script in place of nvcc when it has no result. The relative paths keep its keys the same in any clone.
configure_file(compile-module . COPYONLY)
set(launcher ./compile-module)
if(KEEL_CCACHE)
  set(launcher env CCACHE_PREFIX=${CMAKE_CURRENT_BINARY_DIR}/compile-module CCACHE_EXTRAFILES=compile-module:targets.rsp
    ${KEEL_CCACHE_COMMAND})
endif()

set(declarations "")
set(lookups "")
foreach(module ${KEEL_CUDA_MODULES})
  keel_cuda_module(${module} source macros)
  list(TRANSFORM macros PREPEND -D)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${module})
  add_custom_command(OUTPUT ${stem}.tar ${stem}.fatbin BYPRODUCTS ${stem}.ptx ${stem}.txt
    COMMAND ${launcher} ${KEEL_NVCC} ${nvcc_flags} ${macros} -MD -MF ${module}.d -MT ${module}.tar
            -c -o ${module}.tar ${source}
    COMMAND ${CMAKE_COMMAND} -E tar xf ${module}.tar --touch
    DEPENDS ${source} compile-module ${CMAKE_CURRENT_BINARY_DIR}/targets.rsp DEPFILE ${stem}.d
    COMMENT "Compiling the CUDA module ${module}")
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
