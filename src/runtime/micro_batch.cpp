#include "runtime/micro_batch.h"

#include <algorithm>
#include <bit>

namespace keel::engine {
namespace {

/// Sets the top bit if the exponent is all ones.
std::uint32_t overflow_of_exponent(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) + 0x00800000U;
}

bool all_finite(std::span<const float> values) {
  constexpr std::size_t kBlock = 256;  // A fixed count lets the compiler vectorise at -O2.
  std::uint32_t seen = 0;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    for (std::size_t i = 0; i < kBlock; ++i) seen |= overflow_of_exponent(values[i]);
  }
  for (const float value : values) seen |= overflow_of_exponent(value);
  return seen >> 31 == 0;
}

models::DimensionSizes capacity_of(const CacheLayout& layout) {
  return layout.capacity(layout.options.pass_tokens, layout.options.pass_logits).pass;
}

std::size_t logits_bytes(const CacheLayout& layout, const models::ModelSpec& model) {
  return bytes_of(DType::kF32, model.vocab_size * layout.options.pass_logits);
}

std::size_t computed_bytes(const CacheLayout& layout, const models::InputSource& source) {
  const auto* input = std::get_if<models::ComputedInput>(&source);
  return input != nullptr ? input->row_bytes * static_cast<std::size_t>(capacity_of(layout)[input->dimension])
                          : 0;
}

std::size_t hidden_input_bytes(const CacheLayout& layout, const models::ModelSpec& model) {
  return model.is_prediction_head ? bytes_of(DType::kF32, model.hidden_size * layout.options.pass_tokens) : 0;
}

std::size_t hidden_output_bytes(const CacheLayout& layout, const models::ModelSpec& model) {
  return layout.hidden_rows
             ? bytes_of(DType::kF32, model.hidden_size * capacity_of(layout)[*layout.hidden_rows])
             : 0;
}

}  // namespace

Result<MicroBatch> MicroBatch::create(const CacheLayout& layout, const models::ForwardPass& pass,
                                      const models::ModelSpec& model) {
  MicroBatch micro_batch;
  micro_batch.capacity_ = capacity_of(layout);
  micro_batch.vocab_size_ = static_cast<std::size_t>(model.vocab_size);
  micro_batch.hidden_size_ = static_cast<std::size_t>(model.hidden_size);
  KEEL_ASSIGN(micro_batch.plan_, BatchPlan::create(micro_batch.capacity_));
  if (model.is_prediction_head) {
    KEEL_ASSIGN(micro_batch.hidden_input_, HostBuffer::allocate(hidden_input_bytes(layout, model)));
  }
  for (const models::InputSource& source : pass.inputs) {
    HostBuffer& buffer = micro_batch.inputs_.emplace_back();
    if (const auto* input = std::get_if<models::Input>(&source)) {
      buffer =
          *input == models::Input::kHidden ? micro_batch.hidden_input_ : micro_batch.plan_.buffer(*input);
      continue;
    }
    KEEL_ASSIGN(buffer, HostBuffer::allocate(computed_bytes(layout, source)));
    micro_batch.computed_inputs_.emplace_back(std::get<models::ComputedInput>(source), buffer);
  }
  KEEL_ASSIGN(micro_batch.outputs_.emplace_back(), HostBuffer::allocate(logits_bytes(layout, model)));
  if (layout.hidden_rows) {
    KEEL_ASSIGN(micro_batch.outputs_.emplace_back(),
                HostBuffer::allocate(hidden_output_bytes(layout, model)));
  }
  micro_batch.observer_ = pass.observer;
  micro_batch.observed_ = pass.observed;
  for (const Value output : pass.graph.outputs()) {
    micro_batch.output_shapes_.push_back(pass.graph[output].type.shape);
    if (micro_batch.outputs_.size() >= micro_batch.output_shapes_.size()) continue;
    KEEL_ASSIGN(micro_batch.outputs_.emplace_back(), HostBuffer::allocate(pass.graph[output].type.bytes()));
  }
  return micro_batch;
}

std::uint64_t MicroBatch::host_bytes(const CacheLayout& layout, const models::ForwardPass& pass,
                                     const models::ModelSpec& model) {
  std::uint64_t computed = 0;
  for (const models::InputSource& source : pass.inputs) computed += computed_bytes(layout, source);
  for (const Value output : pass.graph.outputs().subspan(pass.outputs.size()))
    computed += pass.graph[output].type.bytes();
  return computed + BatchPlan::bytes(capacity_of(layout)) + logits_bytes(layout, model) +
         hidden_input_bytes(layout, model) + hidden_output_bytes(layout, model);
}

bool MicroBatch::has_room_for(const BatchItem& item) const {
  const auto has_room = [&](models::Dimension which) { return plan_.live[which] < capacity_[which]; };
  return has_room(models::Dimension::kTokens) &&
         (!item.wants_logits || has_room(models::Dimension::kOutputs));
}

Status MicroBatch::compute_inputs() {
  for (auto& [input, buffer] : computed_inputs_) KEEL_TRY(input.fill(plan_.view(), buffer.mutable_data()));
  return {};
}

exec::Runner::Request MicroBatch::request() const {
  return {size() == 1 ? 0U : 1U, plan_.live.values, inputs_, outputs_};
}

std::span<const float> MicroBatch::logits(std::size_t row) const {
  return {reinterpret_cast<const float*>(outputs_.front().data()) + row * vocab_size_, vocab_size_};
}

std::span<float> MicroBatch::hidden_input(std::size_t row) {
  return {reinterpret_cast<float*>(hidden_input_.mutable_data()) + row * hidden_size_, hidden_size_};
}

std::span<const float> MicroBatch::hidden_output(std::size_t row) const {
  return {reinterpret_cast<const float*>(outputs_[1].data()) + row * hidden_size_, hidden_size_};
}

void MicroBatch::report_inputs() const {
  for (const auto& [weight, matrices, input, experts] : observed_) {
    const auto rows_per_token = [&](std::size_t output) {
      return output_shapes_[output].row_count() / output_shapes_[output][0];
    };
    const auto width = static_cast<std::size_t>(output_shapes_[input].row_size());
    const std::int64_t uses = experts ? output_shapes_[*experts].row_size() : rows_per_token(input);
    const auto* rows = reinterpret_cast<const float*>(outputs_[input].data());
    for (std::int64_t use = 0; use < uses * plan_.live[models::Dimension::kTokens]; ++use) {
      const std::int64_t matrix =
          experts ? reinterpret_cast<const std::int32_t*>(outputs_[*experts].data())[use] : 0;
      observer_(weight, matrices, matrix,
                {rows + (rows_per_token(input) == uses ? use : use / uses) * width, width});
    }
  }
}

bool MicroBatch::logits_are_finite() const {
  return all_finite({logits(0).data(), vocab_size_ * plan_.live[models::Dimension::kOutputs]});
}

}  // namespace keel::engine
