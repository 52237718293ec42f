find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)

foreach(layer base tensor graph device plan exec kernels kernels/gpu backends/opencl backends/reference backends/cpu
        backends/hostile backends conformance formats formats/hub text models engine)
  add_subdirectory(${layer})
endforeach()

get_property(layers GLOBAL PROPERTY KEEL_LAYERS)
get_property(libraries GLOBAL PROPERTY KEEL_LIBRARIES)
list(REMOVE_DUPLICATES libraries)

add_library(keel SHARED)
add_library(keel::keel ALIAS keel)
foreach(layer ${layers})
  target_sources(keel PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
target_include_directories(keel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(keel PUBLIC cxx_std_20)
target_link_libraries(keel PRIVATE ${libraries})
target_link_options(keel PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(keel PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_subdirectory(cli)
