#include "formats/gguf/ggml_types.h"

#include "tensor/traits.h"

namespace keel::formats {
namespace {

#define KEEL_UNSUPPORTED_DTYPE(name, id, ...) \
  static_assert(traits_of(DType{id}).info.block_bytes == 0, #name " has two rows in dtypes.def");
#include "tensor/dtypes.def"

constexpr DTypeInfo kUnsupportedTypes[] = {
#define KEEL_UNSUPPORTED_DTYPE(name, id, block_size, block_bytes) {DType{id}, #name, block_size, block_bytes},
#include "tensor/dtypes.def"
};

}  // namespace

std::optional<DTypeInfo> ggml_type(std::uint32_t id) {
  if (const std::optional<DType> dtype = dtype_from_id(id)) return info(*dtype);
  for (const DTypeInfo& type : kUnsupportedTypes) {
    if (static_cast<std::uint32_t>(type.dtype) == id) return type;
  }
  return std::nullopt;
}

}  // namespace keel::formats
