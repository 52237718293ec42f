# cmake -DOUTPUT=FILE -P embed.cmake
# Writes the C++ file that holds the text of the kernel sources in this folder, and of the grids.
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
file(GLOB names RELATIVE ${root} ${CMAKE_CURRENT_LIST_DIR}/*.cl ${root}/tensor/grids/*.inc)
set(code "#include \"kernels/gpu/sources.h\"\n\nstd::string_view keel::gpu::embedded_file(std::string_view name) {\n")
foreach(name kernels/gpu/arguments.h ${names})
  file(READ ${root}/${name} text)
  string(APPEND code "  if (name == \"${name}\") return R\"source(${text})source\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  return {};\n}\n")
