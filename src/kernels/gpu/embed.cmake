# cmake -DOUTPUT=FILE -P embed.cmake
# Writes the C++ file that holds the text of the kernel sources in this folder.
file(GLOB names RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*.cl)
set(code "#include \"kernels/gpu/sources.h\"\n\nstd::string_view keel::gpu::embedded_file(std::string_view name) {\n")
foreach(name arguments.h ${names})
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
  string(APPEND code "  if (name == \"${name}\") return R\"source(${text})source\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  return {};\n}\n")
