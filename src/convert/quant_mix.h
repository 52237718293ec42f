#pragma once

#include "formats/model_file.h"
#include "models/spec.h"

namespace keel::models {

/// The type for one tensor of a file whose matrices are mostly `requested`, as llama.cpp's tools choose it.
/// Q4_K and Q5_K stand for the mixes Q4_K_M and Q5_K_M. Rows are not checked for whole blocks.
DType wanted_type(const formats::ModelFile& source, const ModelSpec& model, const formats::TensorInfo& tensor,
                  DType requested);

/// A type with blocks of 32 that is at least as fine as this one.
DType with_small_blocks(DType dtype);

}  // namespace keel::models
