#include "formats/gguf/ggml_types.h"

#include <array>

namespace keel::formats {
namespace {

constexpr std::array<DTypeInfo, 18> kListedOnly = {{
    {DType{9}, "Q8_1", 32, 36},
    {DType{15}, "Q8_K", 256, 292},
    {DType{16}, "IQ2_XXS", 256, 66},
    {DType{17}, "IQ2_XS", 256, 74},
    {DType{18}, "IQ3_XXS", 256, 98},
    {DType{19}, "IQ1_S", 256, 50},
    {DType{21}, "IQ3_S", 256, 110},
    {DType{22}, "IQ2_S", 256, 82},
    {DType{24}, "I8", 1, 1},
    {DType{25}, "I16", 1, 2},
    {DType{27}, "I64", 1, 8},
    {DType{28}, "F64", 1, 8},
    {DType{29}, "IQ1_M", 256, 56},
    {DType{34}, "TQ1_0", 256, 54},
    {DType{35}, "TQ2_0", 256, 66},
    {DType{40}, "NVFP4", 64, 36},
    {DType{41}, "Q1_0", 128, 18},
    {DType{42}, "Q2_0", 64, 18},
}};

}  // namespace

std::optional<DTypeInfo> ggml_type(std::uint32_t id) {
  if (const std::optional<DType> dtype = dtype_from_id(id)) return info(*dtype);
  for (const DTypeInfo& type : kListedOnly) {
    if (static_cast<std::uint32_t>(type.dtype) == id) return type;
  }
  return std::nullopt;
}

}  // namespace keel::formats
