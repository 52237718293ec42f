#pragma once

#include <span>
#include <string_view>

#include "formats/model_file.h"

namespace keel::formats {

/// Fails if the stored tensors of the file `name` end in zeros that no model would have there. A download
/// manager that reserves a file's whole size leaves it like that when it is interrupted.
///
/// It reads only the zeros at the end and a few bytes before them.
Status check_no_zero_tail(std::span<const TensorInfo> tensors, std::string_view name);

}  // namespace keel::formats
