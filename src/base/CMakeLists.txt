keel_add_layer(base LIBRARIES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_VERSION="${PROJECT_VERSION}")
