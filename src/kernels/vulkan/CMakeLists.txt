keel_add_layer(vulkan_kernels USES gpu_kernels)

set(shaders "")
set(declarations "")
set(lookups "")

# add_shader(NAME FILE [MACRO...])
#
# Compiles a kernel, whose file is named by its path in src/kernels.
macro(add_shader name file)
  set(macros GROUP=128 ${ARGN})
  if(NOT macros MATCHES "VECTOR=")
    list(APPEND macros VECTOR=4)
  endif()
  list(TRANSFORM macros PREPEND -D)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(CONFIGURE OUTPUT ${stem}.comp CONTENT "#version 460
#include \"kernels/vulkan/prelude.glsl\"
#include \"kernels/${file}\"
#include \"kernels/vulkan/main.glsl\"
")
  add_custom_command(OUTPUT ${stem}.spv
    COMMAND ${KEEL_GLSLC} --target-env=vulkan1.2 -Werror -I${PROJECT_SOURCE_DIR}/src ${macros} -MD -MF ${stem}.d
            -o ${stem}.spv ${stem}.comp
    DEPENDS ${stem}.comp DEPFILE ${stem}.d
    COMMENT "Compiling the Vulkan shader ${name}")
  list(APPEND shaders ${stem}.spv)
  set(symbol keel_spirv_${name})
  string(APPEND declarations
    "asm(R\"(.pushsection .rodata\n.balign 4\n${symbol}: .incbin \"${stem}.spv\"\n${symbol}_end:\n.popsection)\");\n"
    "extern \"C\" [[gnu::visibility(\"hidden\")]] const std::uint32_t ${symbol}[], ${symbol}_end[];\n")
  string(APPEND lookups "  if (name == \"${name}\") return {${symbol}, ${symbol}_end};\n")
endmacro()

foreach(kernel attention causal_conv concat elementwise gather hadamard keep_top_groups merge_parts rearrange rope
        scatter select_slots sinks sparse_attention top_k unary weighted_sum)
  add_shader(${kernel} gpu/${kernel}.cl)
endforeach()
# Their work-items pass values to each other through buffers.
foreach(kernel group_uses order_tokens)
  add_shader(${kernel} gpu/${kernel}.cl IS_COHERENT)
endforeach()
foreach(suffix "" _subgroups)
  string(COMPARE NOTEQUAL "${suffix}" "" has_subgroups)
  add_shader(norm${suffix} gpu/norm.cl CENTRED=0 HAS_SUBGROUPS=${has_subgroups})
  add_shader(norm_centred${suffix} gpu/norm.cl CENTRED=1 HAS_SUBGROUPS=${has_subgroups})
  add_shader(recurrence${suffix} gpu/recurrence.cl HAS_SUBGROUPS=${has_subgroups})
  add_shader(softmax${suffix} gpu/softmax.cl HAS_SUBGROUPS=${has_subgroups})
endforeach()
add_shader(round_slices vulkan/round_slices.glsl)
add_shader(row_scales vulkan/row_scales.glsl)

foreach(type ${KEEL_WEIGHT_TYPE_NAMES})
  keel_decoder_macros(${type} decoder)
  add_shader(gather_${type} gpu/gather.cl ${decoder} VECTOR=1)
  add_shader(matvec_${type} gpu/matvec.cl ${decoder})
  add_shader(matmul_${type} gpu/matmul.cl ${decoder})
  if(NOT type MATCHES "^B?F[0-9]")
    add_shader(integer_matvec_${type} gpu/matvec.cl ${decoder} HAS_INTEGER_DOT)
  endif()
  if(KEEL_HAS_COOPERATIVE_MATRICES)
    add_shader(cooperative_matmul_${type} vulkan/cooperative_matmul.glsl ${decoder} HAS_COOPERATIVE_MATRICES)
  endif()
endforeach()

set(embedded ${CMAKE_CURRENT_BINARY_DIR}/shaders.cpp)
file(CONFIGURE OUTPUT ${embedded} @ONLY CONTENT "#include \"kernels/vulkan/shaders.h\"

@declarations@
std::span<const std::uint32_t> keel::vulkan::shader_code(std::string_view name) {
@lookups@  return {};
}
")
target_sources(keel_vulkan_kernels PRIVATE ${embedded})
set_source_files_properties(${embedded} PROPERTIES OBJECT_DEPENDS "${shaders}" SKIP_UNITY_BUILD_INCLUSION ON)
