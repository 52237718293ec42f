#include "backends/zdnn/api.h"

#include "backends/zdnn/tile_shape.h"
#include "base/errors.h"
#include "os/shared_library.h"

namespace keel::zdnn {
namespace {

constexpr Code kRangeViolation = 0x00020001;
constexpr Code kAllocationFailure = 0x00100001;
constexpr Code kConvertFailure = 0x00100003;
constexpr int kMatMulFunction = 113;

template <class Value>
Result<Value> ask(const SharedLibrary& library, const char* symbol) {
  Value (*function)() = nullptr;
  KEEL_TRY(library.bind(symbol, function));
  return function();
}

/// Without an accelerator, library 1.0 may answer any other call with SIGILL.
Status check_accelerator(const SharedLibrary& library) {
  KEEL_ASSIGN(const bool installed, ask<bool>(library, "zdnn_is_nnpa_installed"));
  if (!installed) {
    return {
        StatusCode::kUnsupported,
        "libzdnn is installed, but this machine has no accelerator (NNPA). It takes an IBM z16 or later."};
  }
  bool (*has_functions)(int count, ...) = nullptr;
  KEEL_TRY(library.bind("zdnn_is_nnpa_function_installed", has_functions));
  if (has_functions(1, kMatMulFunction)) return {};
  return {StatusCode::kUnsupported, "this machine's accelerator (NNPA) does not multiply matrices"};
}

/// The single limit is a z16's on a z17 too; only library 1.1 tells the larger ones.
Result<Limits> ask_limits(const SharedLibrary& library) {
  KEEL_ASSIGN(const std::uint32_t any, ask<std::uint32_t>(library, "zdnn_get_nnpa_max_dim_idx_size"));
  Limits limits{any, any};
  KEEL_ASSIGN(limits.bytes, ask<std::uint64_t>(library, "zdnn_get_nnpa_max_tensor_size"));
  if (std::uint32_t(*for_dim)(std::uint8_t) = nullptr; library.bind("zdnn_get_max_for_dim", for_dim).ok()) {
    limits.rows = for_dim(2);
    limits.columns = for_dim(1);
  }
  if (limits.rows > 0 && limits.columns > 0 && limits.bytes >= kPageBytes) return limits;
  return Status(StatusCode::kUnsupported, "libzdnn reports an accelerator that takes no tensor");
}

}  // namespace

Result<Api> Api::load(const char* library) {
  const Result<SharedLibrary> opened = SharedLibrary::open({library});  // That also initialises it.
  if (opened.status().code() == StatusCode::kNotFound) {
    return error(StatusCode::kNotFound, "the library libzdnn is missing ({}). It is for IBM Z.",
                 opened.status().message());
  }
  KEEL_TRY(opened.status());
  KEEL_TRY(check_accelerator(*opened));
  Api api;
  KEEL_ASSIGN(api.limits, ask_limits(*opened));
  KEEL_ASSIGN(const std::uint32_t number, ask<std::uint32_t>(*opened, "zdnn_get_library_version"));
  api.version = fmt::format("{}.{}.{}", number >> 16, number >> 8 & 0xFF, number & 0xFF);
  KEEL_TRY(opened->bind("zdnn_get_status_message", api.get_status_message));
  KEEL_TRY(opened->bind("zdnn_init_pre_transformed_desc", api.init_pre_transformed_desc));
  KEEL_TRY(opened->bind("zdnn_generate_transformed_desc", api.generate_transformed_desc));
  KEEL_TRY(opened->bind("zdnn_getsize_ztensor", api.getsize_ztensor));
  KEEL_TRY(opened->bind("zdnn_init_ztensor", api.init_ztensor));
  KEEL_TRY(opened->bind("zdnn_allochelper_ztensor", api.allochelper_ztensor));
  KEEL_TRY(opened->bind("zdnn_free_ztensor_buffer", api.free_ztensor_buffer));
  KEEL_TRY(opened->bind("zdnn_reset_ztensor", api.reset_ztensor));
  KEEL_TRY(opened->bind("zdnn_transform_ztensor", api.transform_ztensor));
  KEEL_TRY(opened->bind("zdnn_transform_origtensor", api.transform_origtensor));
  KEEL_TRY(opened->bind("zdnn_matmul_op", api.matmul_op));
  return api;
}

Status Api::check(Code code, std::string_view function) const {
  if (code == 0) return {};
  if (code == kAllocationFailure)
    return error(StatusCode::kOutOfMemory,
                 "out of memory in {}. Use a smaller model, or put some layers on the CPU.", function);
  const char* meaning = get_status_message(code);
  return error(StatusCode::kInternal, "{} failed with status {:#010x}: {}", function, code,
               printable(meaning != nullptr ? meaning : ""));
}

// One bad value gives either status, by the machine and the tensor's size.
Result<bool> Api::in_range(Code code, std::string_view function) const {
  if (code == kRangeViolation || code == kConvertFailure) return false;
  KEEL_TRY(check(code, function));
  return true;
}

}  // namespace keel::zdnn
