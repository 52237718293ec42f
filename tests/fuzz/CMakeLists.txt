# scripts/fuzz builds and runs these. Any other build only tells clang-tidy how they are compiled.

if(NOT TARGET keel_rpc)
  return()
endif()

add_executable(keel_fuzz_seeds write_seeds.cpp)
target_link_libraries(keel_fuzz_seeds PRIVATE keel_local_worker keel_engine_helpers)
add_custom_target(keel_fuzzers)

function(keel_add_fuzzer name)
  set(target keel_${name}_fuzzer)
  add_executable(${target} ${name}_fuzzer.cpp)
  target_compile_options(${target} PRIVATE -O1)
  target_link_libraries(${target} PRIVATE ${ARGN} keel_test_support)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(keel_fuzzers ${target})
endfunction()

keel_add_fuzzer(ggml keel_ggml_worker keel_cpu)
keel_add_fuzzer(gguf keel_models)
keel_add_fuzzer(safetensors keel_formats)
keel_add_fuzzer(schema keel_grammar)
keel_add_fuzzer(template keel_jinja)
keel_add_fuzzer(tokenizer keel_models)
keel_add_fuzzer(worker keel_rpc keel_cpu)
