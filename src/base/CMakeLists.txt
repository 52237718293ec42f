keel_add_layer(base LIBRARIES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
