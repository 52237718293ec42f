// Descriptors, buffers, and the transforms between the host's form and sticks.

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstring>

#include "base/byte_order.h"
#include "cells.h"
#include "state.h"
#include "tensor/half.h"

namespace zdnn_model {
namespace {

/// Calls `visit(first cell, its index in the host's form, count)` for each stick.
template <class Visit>
void for_sticks(const Tensor& tensor, Visit visit) {
  const Desc& d = *tensor.sticks;
  std::size_t index = 0;
  for (std::size_t row = 0; row < std::size_t{d.dim4} * d.dim3 * d.dim2; ++row) {
    for (std::size_t column = 0; column < d.dim1; column += 64) {
      const std::size_t count = std::min<std::size_t>(64, d.dim1 - column);
      visit(Cell(tensor, row / d.dim2 / d.dim3, row / d.dim2 % d.dim3, row % d.dim2, column), index, count);
      index += count;
    }
  }
}

float host_value(Type type, const void* values, std::size_t index) {
  const auto* bytes = static_cast<const std::byte*>(values);
  if (type == kFp32) return keel::load<float>(bytes + 4 * index);
  const auto half = keel::load<std::uint16_t>(bytes + 2 * index);
  return type == kFp16 ? keel::f16_to_f32(half) : keel::bf16_to_f32(half);
}

void set_host_value(Type type, void* values, std::size_t index, float value) {
  auto* bytes = static_cast<std::byte*>(values);
  if (type == kFp32) return keel::store(bytes + 4 * index, value);
  keel::store(bytes + 2 * index, type == kFp16 ? keel::f32_to_f16(value) : keel::f32_to_bf16(value));
}

Status describe_sticks(const Desc* host, Desc* sticks) {
  if (host->type < kBFloat || host->type > kFp32) return misuse(kInvalidType, "not a host type");
  const auto give = [&](std::uint32_t dim4, std::uint32_t dim3, std::uint32_t dim2) {
    *sticks = {kNhwc, 0, kDlFloat16, dim4, dim3, dim2, host->dim1};
    return kOk;
  };
  switch (host->layout) {
    case k1D: return give(1, 1, 1);
    case k2D: return give(1, 1, host->dim2);
    case k2DS: return give(host->dim2, 1, 1);
    case k3D: return give(1, host->dim3, host->dim2);
    case k3DS: return give(host->dim3, 1, host->dim2);
    case k4D:
    case kNhwc: return give(host->dim4, host->dim3, host->dim2);
  }
  return misuse(kInvalidLayout, "a layout that is not modelled");
}

Status check_both_forms(const Tensor& tensor) {
  Desc expected{};
  if (const Status host = describe_sticks(tensor.host, &expected)) return host;
  if (std::memcmp(&expected, tensor.sticks, sizeof(Desc)) != 0)
    return misuse(kInvalidShape, "the descriptors disagree");
  return check_tensor(tensor);
}

/// The accelerator converts large F32 tensors on a z17, and reports a bad value as a mere warning.
Status out_of_range(const Tensor& tensor) {
  const Desc& d = *tensor.sticks;
  const bool large = std::uint64_t{d.dim3} * d.dim2 * d.dim1 > 2048 && d.dim1 > 2;
  return profile().has_format_1 && tensor.host->type == kFp32 && large ? kRangeViolation : kConvertFailure;
}

Status transform(Tensor& tensor, const void* values, bool saturates) {
  if (const Status forms = check_both_forms(tensor)) return forms;
  if (tensor.is_transformed) return misuse(kInvalidState, "a transform without a reset");
  const Writer writer(tensor);
  if (const Status alone = writer.status()) return alone;
  note_transform(tensor);
  bool in_range = true;
  for_sticks(tensor, [&](Cell stick, std::size_t first, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      const float value = host_value(tensor.host->type, values, first + i);
      std::uint16_t cell = encode(value);
      if (is_ninf(cell) && saturates && std::isfinite(value)) --cell;
      in_range = in_range && !is_ninf(cell);
      stick.set(cell, i);
    }
  });
  Status status = in_range ? kOk : out_of_range(tensor);
  if (!in_range && saturates && tensor.host->type != kFp16) status = kRangeViolation;
  tensor.is_transformed = status != kConvertFailure;
  return status;
}

}  // namespace

extern "C" {

void zdnn_init_pre_transformed_desc(Layout layout, Type type, Desc* host, ...) {
  count("zdnn_init_pre_transformed_desc");
  std::memset(host, 0xEE, sizeof(Desc));  // The library leaves the format and unused dimensions unset.
  host->layout = layout;
  host->type = type;
  std::va_list sizes;
  va_start(sizes, host);
  if (layout >= k4D) host->dim4 = va_arg(sizes, std::uint32_t);
  if (layout >= k3D) host->dim3 = va_arg(sizes, std::uint32_t);
  if (layout >= k2D) host->dim2 = va_arg(sizes, std::uint32_t);
  host->dim1 = va_arg(sizes, std::uint32_t);
  va_end(sizes);
}

Status zdnn_generate_transformed_desc(const Desc* host, Desc* sticks) {
  if (const Status entry = enter_on_host(__func__)) return entry;
  return describe_sticks(host, sticks);
}

std::uint64_t zdnn_getsize_ztensor(const Desc* sticks) {
  return std::uint64_t{sticks->dim4} * sticks->dim3 * ((sticks->dim2 + 31) / 32) *
         ((sticks->dim1 + 63) / 64) * kPage;
}

void zdnn_init_ztensor(Desc* host, Desc* sticks, Tensor* tensor) {
  *tensor = {host, sticks, tensor->buffer_size, tensor->buffer};
}

Status zdnn_allochelper_ztensor(Tensor* tensor) {
  if (const Status entry = enter(__func__)) return entry;
  if (const Status shape = check_shape(*tensor->sticks)) return shape;
  void* buffer = allocate(zdnn_getsize_ztensor(tensor->sticks));
  if (buffer == nullptr) return kAllocationFailure;
  tensor->buffer = buffer;
  tensor->buffer_size = zdnn_getsize_ztensor(tensor->sticks);
  return kOk;
}

Status zdnn_init_ztensor_with_malloc(Desc* host, Desc* sticks, Tensor* tensor) {
  zdnn_init_ztensor(host, sticks, tensor);
  return zdnn_allochelper_ztensor(tensor);
}

/// It frees even when a failure is injected, so that the test itself leaks nothing.
Status zdnn_free_ztensor_buffer(const Tensor* tensor) {
  const Status entry = enter(__func__);
  return release(tensor->buffer) ? entry : misuse(kInvalidBuffer, "a foreign or a second free");
}

void zdnn_reset_ztensor(Tensor* tensor) { tensor->is_transformed = false; }

Status zdnn_transform_ztensor(Tensor* tensor, ...) {
  if (const Status entry = enter(__func__)) return entry;
  std::va_list source;
  va_start(source, tensor);
  const void* values = va_arg(source, const void*);
  va_end(source);
  return transform(*tensor, values, false);
}

#ifndef ZDNN_MODEL_1_0
Status zdnn_transform_ztensor_with_saturation(Tensor* tensor, ...) {
  if (const Status entry = enter(__func__)) return entry;
  std::va_list source;
  va_start(source, tensor);
  const void* values = va_arg(source, const void*);
  va_end(source);
  return transform(*tensor, values, true);
}
#endif

Status zdnn_transform_origtensor(const Tensor* tensor, void* out) {
  if (const Status entry = enter(__func__)) return entry;
  if (const Status forms = check_both_forms(*tensor)) return forms;
  if (!tensor->is_transformed) return misuse(kInvalidState, "reading a tensor that holds nothing");
  bool in_range = true;
  for_sticks(*tensor, [&](Cell stick, std::size_t first, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      set_host_value(tensor->host->type, out, first + i, decode(stick.get(i)));
      in_range = in_range && std::isfinite(host_value(tensor->host->type, out, first + i));
    }
  });
  return in_range ? kOk : out_of_range(*tensor);
}

}  // extern "C"

}  // namespace zdnn_model
