# The module with everything that needs gRPC: the protocol, the `remote` backend and the worker. Without
# gRPC it is left out, and Keel has no remote devices.

find_package(PkgConfig)
if(PKG_CONFIG_FOUND AND NOT KEEL_GRPC_LIBRARIES)
  # pkg-config needs seconds for Abseil's dependencies, and pkg_check_modules would call it some twenty times.
  foreach(query cflags libs)
    execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --${query} grpc++ protobuf "libcrypto >= 3"
      OUTPUT_VARIABLE answer ERROR_QUIET)
    separate_arguments(grpc_${query} UNIX_COMMAND "${answer}")
  endforeach()
  set(KEEL_GRPC_OPTIONS ${grpc_cflags} CACHE INTERNAL "")
  set(KEEL_GRPC_LIBRARIES ${grpc_libs} CACHE INTERNAL "")
endif()
find_program(KEEL_PROTOC protoc)
if(NOT KEEL_GRPC_LIBRARIES OR NOT KEEL_PROTOC)
  message(STATUS "gRPC, protobuf or OpenSSL 3 was not found: building without remote devices")
  return()
endif()

list(TRANSFORM KEEL_GRPC_OPTIONS REPLACE "^-I" -isystem OUTPUT_VARIABLE options)
add_library(keel_grpc INTERFACE)
target_compile_options(keel_grpc INTERFACE ${options})
target_link_libraries(keel_grpc INTERFACE ${KEEL_GRPC_LIBRARIES})

set(generated ${PROJECT_BINARY_DIR}/generated)
set(proto ${PROJECT_SOURCE_DIR}/src/rpc/wire/worker.proto)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/rpc/wire/worker.pb.cc ${generated}/rpc/wire/worker.pb.h
  COMMAND ${KEEL_PROTOC} --proto_path=${PROJECT_SOURCE_DIR}/src --cpp_out=${generated} ${proto}
  DEPENDS ${proto} VERBATIM)
add_custom_target(keel_generated_sources DEPENDS ${generated}/rpc/wire/worker.pb.h)

# It does not link the core's layers: the module takes them from libkeel, and a test from wherever it likes.
file(GLOB sources CONFIGURE_DEPENDS rpc/wire/*.cpp backends/remote/*.cpp rpc/worker/*.cpp)
add_library(keel_rpc STATIC ${sources} ${generated}/rpc/wire/worker.pb.cc)
add_dependencies(keel_rpc keel_generated_sources)
set_source_files_properties(${generated}/rpc/wire/worker.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                                      COMPILE_OPTIONS -w)
target_include_directories(keel_rpc PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(keel_rpc SYSTEM PUBLIC ${generated})
target_link_libraries(keel_rpc PUBLIC keel_grpc fmt::fmt Threads::Threads)

add_library(keel_rpc_module MODULE $<TARGET_OBJECTS:keel_rpc>)
target_link_libraries(keel_rpc_module PRIVATE keel keel_module_support keel_grpc)
target_link_options(keel_rpc_module PRIVATE LINKER:--as-needed LINKER:-Bsymbolic-functions
  LINKER:--export-dynamic-symbol=*remove_on_signal*)
set_target_properties(keel_rpc_module PROPERTIES
  PREFIX "" OUTPUT_NAME rpc-${PROJECT_VERSION} INSTALL_RPATH "$ORIGIN/.."
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
