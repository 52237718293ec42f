# The module with everything that needs gRPC: the protocol, the `remote` backend and the worker. Without
# gRPC it is left out, and Keel has no remote devices.

find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(KEEL_GRPC QUIET IMPORTED_TARGET GLOBAL grpc++ protobuf libcrypto>=3)
endif()
find_program(KEEL_PROTOC protoc)
if(NOT KEEL_GRPC_FOUND OR NOT KEEL_PROTOC)
  message(STATUS "gRPC, protobuf or OpenSSL 3 was not found: building without remote devices")
  return()
endif()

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
target_link_libraries(keel_rpc PUBLIC PkgConfig::KEEL_GRPC fmt::fmt Threads::Threads)

add_library(keel_rpc_module MODULE $<TARGET_OBJECTS:keel_rpc>)
target_link_libraries(keel_rpc_module PRIVATE keel keel_module_support PkgConfig::KEEL_GRPC)
target_link_options(keel_rpc_module PRIVATE LINKER:--as-needed LINKER:-Bsymbolic-functions
  LINKER:--export-dynamic-symbol=*remove_on_signal*)
set_target_properties(keel_rpc_module PROPERTIES
  PREFIX "" OUTPUT_NAME rpc-${PROJECT_VERSION} INSTALL_RPATH "$ORIGIN/.."
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
