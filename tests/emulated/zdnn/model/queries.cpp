// What the library says about itself and the machine.

#include <cstdarg>

#include "state.h"

namespace zdnn_model {
namespace {

template <class Test>
bool holds_for_all(int count, std::va_list numbers, Test test) {
  bool all = profile().installed();
  while (count-- > 0) all = test(va_arg(numbers, int)) && all;
  return all;
}

}  // namespace

extern "C" {

void zdnn_init() {}
Status zdnn_refresh_nnpa_query_result() { return profile().installed() ? kOk : kUnavailableFunction; }
bool zdnn_is_nnpa_installed() { return profile().installed(); }

bool zdnn_is_nnpa_function_installed(int count, ...) {
  std::va_list functions;
  va_start(functions, count);
  const bool all = holds_for_all(count, functions, [](int function) {
    return function == 113 || function == 114 ||
           (profile().has_format_1 && (function == 115 || function == 240));
  });
  va_end(functions);
  return all;
}

bool zdnn_is_nnpa_parmblk_fmt_installed(int count, ...) {
  std::va_list formats;
  va_start(formats, count);
  const bool all = holds_for_all(
      count, formats, [](int format) { return format == 0 || (format == 1 && profile().has_format_1); });
  va_end(formats);
  return all;
}

std::uint32_t zdnn_get_library_version() { return kOldLibrary ? 0x010001 : 0x010102; }
const char* zdnn_get_library_version_str() { return kOldLibrary ? "1.0.1" : "1.1.2"; }
std::uint32_t zdnn_get_max_runnable_version() {
  if (!profile().installed()) return 0;
  return profile().has_format_1 ? 0x0101FF : 0x0100FF;
}
bool zdnn_is_version_runnable(std::uint32_t version) {
  return version >> 16 == 1 && version <= zdnn_get_max_runnable_version();
}

/// One size that every dimension allows.
std::uint32_t zdnn_get_nnpa_max_dim_idx_size() { return profile().has_format_1 ? 32768 : profile().dim2; }
std::uint64_t zdnn_get_nnpa_max_tensor_size() { return profile().bytes; }

#ifndef ZDNN_MODEL_1_0
std::uint32_t zdnn_get_max_for_dim(std::uint8_t dimension) {
  if (dimension == 1 || dimension == 2) return dimension == 1 ? profile().dim1 : profile().dim2;
  return dimension == 3 || dimension == 4 ? profile().outer_dims : 0;
}
#endif

const char* zdnn_get_status_message(Status status) {
  switch (status) {
    case kOk: return "ZDNN_OK";
    case kRangeViolation: return "ZDNN_ELEMENT_RANGE_VIOLATION";
    case kInvalidShape: return "ZDNN_INVALID_SHAPE";
    case kUnavailableFunction: return "ZDNN_UNAVAILABLE_FUNCTION";
    case kAllocationFailure: return "ZDNN_ALLOCATION_FAILURE";
    case kInvalidBuffer: return "ZDNN_INVALID_BUFFER";
    case kConvertFailure: return "ZDNN_CONVERT_FAILURE";
    case kInvalidState: return "ZDNN_INVALID_STATE";
    default: return "(no message)";
  }
}

}  // extern "C"

}  // namespace zdnn_model
