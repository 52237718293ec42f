# cmake -DOUTPUT=FILE -DFILES=PATH;... -P embed.cmake
# Writes the C++ file that holds the text of these files, by their names.
set(code "#include \"server/web/page.h\"\n\n")
string(APPEND code "std::string_view keel::server::web::embedded_file([[maybe_unused]] std::string_view name) {\n")
foreach(path ${FILES})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND code "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  return {};\n}\n")
