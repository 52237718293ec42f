#include "cache/batch_plan.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::engine {
namespace {

std::size_t input_bytes(std::size_t input, const models::DimensionSizes& sizes) {
  const models::InputInfo& info = models::kInputs[input];
  return bytes_of(DType::kI32, sizes[info.dimension] * info.width);
}

}  // namespace

Result<BatchPlan> BatchPlan::create(const models::DimensionSizes& capacity) {
  BatchPlan plan;
  for (std::size_t input = 0; input < plan.buffers_.size(); ++input) {
    KEEL_ASSIGN(plan.buffers_[input], HostBuffer::allocate(input_bytes(input, capacity)));
  }
  return plan;
}

std::size_t BatchPlan::bytes(const models::DimensionSizes& sizes) {
  std::size_t total = 0;
  for (std::size_t input = 0; input < std::size(models::kInputs); ++input) total += input_bytes(input, sizes);
  return total;
}

models::BatchView BatchPlan::view() const {
  models::BatchView view{live};
  for (std::size_t input = 0; input < buffers_.size(); ++input)
    view.inputs.values[input] = reinterpret_cast<const std::int32_t*>(buffers_[input].data());
  return view;
}

void BatchPlan::pack(std::byte* out) const {
  for (std::size_t input = 0; input < buffers_.size(); ++input)
    out = std::copy_n(buffers_[input].data(), input_bytes(input, live), out);
}

void BatchPlan::unpack(const std::byte* in) {
  for (std::size_t input = 0; input < buffers_.size(); ++input) {
    std::copy_n(in, input_bytes(input, live), buffers_[input].mutable_data());
    in += input_bytes(input, live);
  }
}

}  // namespace keel::engine
