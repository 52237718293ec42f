# keel_add_layer(NAME [USES layer...] [FOLDERS subfolder...] [LIBRARIES library...])
#
# Makes the static library keel_NAME from the .cpp files in the calling folder and the named
# subfolders. Tests link single layers, so that they build only what they test; libkeel is all of them.
function(keel_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES;FOLDERS;LIBRARIES")
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})
  add_library(keel_${name} STATIC ${sources})
  target_include_directories(keel_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM ARG_USES PREPEND keel_)
  target_link_libraries(keel_${name} PUBLIC ${ARG_USES} ${ARG_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY KEEL_LAYERS keel_${name})
  set_property(GLOBAL APPEND PROPERTY KEEL_LIBRARIES ${ARG_LIBRARIES})
endfunction()
