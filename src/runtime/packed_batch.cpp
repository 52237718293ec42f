#include "runtime/packed_batch.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/errors.h"

namespace keel::engine {
namespace {

using models::Dimension;
using models::Input;

constexpr std::int32_t kSlotAlignment = 16;

/// Of a packed pass: [slots, hidden size].
const TensorType& hidden_type(const Graph& graph) { return graph[graph.outputs().front()].type; }

models::DimensionSizes packed_sizes(std::int64_t slots) { return {{slots, slots, 1, 1}}; }

std::int32_t* integers_of(HostBuffer& buffer) {
  return reinterpret_cast<std::int32_t*>(buffer.mutable_data());
}

}  // namespace

TextPacker::TextPacker(std::span<const PackedText> texts) {
  for (std::size_t text = 0; text < texts.size(); ++text)
    waiting_.emplace(static_cast<std::int32_t>(texts[text].tokens.size()), text);
}

std::int32_t TextPacker::slots_for(std::int64_t slots) {
  constexpr std::uint32_t kFewest = 64;
  return static_cast<std::int32_t>(std::bit_ceil(std::max(static_cast<std::uint32_t>(slots), kFewest)));
}

TextPacker::Pass TextPacker::next(std::int32_t usual_slots) {
  constexpr auto kPage = static_cast<std::int32_t>(kPageSlots);
  const std::int32_t end = slots_for(std::max(usual_slots, waiting_.rbegin()->first));
  Pass pass;
  for (std::int32_t slot = 0; slot < end;) {
    const std::int32_t page_end = std::min(slot - slot % kPage + kPage, end);
    auto longest = waiting_.upper_bound((slot % kPage == 0 ? end : page_end) - slot);
    if (longest == waiting_.begin()) {
      slot = page_end;
      continue;
    }
    --longest;
    pass.places.push_back({longest->second, slot});
    pass.slots = slot + longest->first;
    slot = round_up(pass.slots, kSlotAlignment);
    waiting_.erase(longest);
  }
  return pass;
}

Result<PackedBatch> PackedBatch::create(const models::ForwardPass& pass, std::span<const Graph> graphs,
                                        bool is_causal) {
  PackedBatch batch;
  const TensorType& hidden = hidden_type(pass.graph);
  const std::int64_t slots = hidden.shape[0];
  batch.hidden_size_ = static_cast<std::size_t>(hidden.shape.row_size());
  batch.window_ = static_cast<std::int32_t>(pass.window);
  batch.is_causal_ = is_causal;
  for (const Graph& graph : graphs)
    batch.graph_slots_.push_back(static_cast<std::int32_t>(hidden_type(graph).shape[0]));
  KEEL_ASSIGN(batch.plan_, BatchPlan::create(packed_sizes(slots)));
  KEEL_ASSIGN(batch.token_types_, HostBuffer::allocate(bytes_of(DType::kI32, slots)));
  KEEL_ASSIGN(batch.slot_tokens_, HostBuffer::allocate(bytes_of(DType::kI32, slots)));
  KEEL_ASSIGN(batch.hidden_, HostBuffer::allocate(hidden.bytes()));
  // Zeros stand for the adapters' own scales.
  std::fill_n(batch.plan_[Input::kAdapters], slots * std::ssize(models::AdapterMix().words), 0);
  for (const models::InputSource& source : pass.inputs) {
    HostBuffer& buffer = batch.inputs_.emplace_back();
    if (const auto* input = std::get_if<Input>(&source)) {
      buffer = *input == Input::kTokenTypes   ? batch.token_types_
               : *input == Input::kSlotTokens ? batch.slot_tokens_
                                              : batch.plan_.buffer(*input);
      continue;
    }
    const auto& computed = std::get<models::ComputedInput>(source);
    KEEL_ASSIGN(buffer, HostBuffer::allocate(computed.row_bytes * static_cast<std::size_t>(slots)));
    batch.computed_inputs_.emplace_back(computed, buffer);
  }
  return batch;
}

std::uint64_t PackedBatch::host_bytes(const models::ForwardPass& pass) {
  const TensorType& hidden = hidden_type(pass.graph);
  std::uint64_t row_bytes = 2 * sizeof(std::int32_t);
  for (const models::InputSource& source : pass.inputs) {
    if (const auto* computed = std::get_if<models::ComputedInput>(&source)) row_bytes += computed->row_bytes;
  }
  return hidden.bytes() + BatchPlan::bytes(packed_sizes(hidden.shape[0])) + row_bytes * hidden.shape[0];
}

Status PackedBatch::fill(std::span<const PackedText> texts, const TextPacker::Pass& pass, Pooling pooling) {
  graph_ = std::ranges::lower_bound(graph_slots_, pass.slots) - graph_slots_.begin();
  std::fill_n(integers_of(slot_tokens_), graph_slots_[graph_], 0);
  plan_.live = {};
  first_rows_ = {0};
  for (const auto& [text, first_slot] : pass.places) add(texts[text], first_slot, pooling);
  for (auto& [input, buffer] : computed_inputs_) KEEL_TRY(input.fill(plan_.view(), buffer.mutable_data()));
  return {};
}

void PackedBatch::add(const PackedText& text, std::int32_t first_slot, Pooling pooling) {
  const auto length = static_cast<std::int32_t>(text.tokens.size());
  for (std::int32_t position = 0; position < length; ++position) {
    const std::int64_t row = plan_.live[Dimension::kTokens]++;
    plan_[Input::kTokens][row] = text.tokens[position];
    plan_[Input::kPositions][row] = position;
    plan_[Input::kSlots][row] = first_slot + position;
    integers_of(slot_tokens_)[first_slot + position] = static_cast<std::int32_t>(row);
    integers_of(token_types_)[row] = static_cast<std::size_t>(position) >= text.second_type_from ? 1 : 0;
    for (const auto& [ranges, window] :
         {std::pair{Input::kRanges, length}, {Input::kWindowRanges, window_}}) {
      plan_[ranges][2 * row] = first_slot + std::max(position - window + 1, 0);
      plan_[ranges][2 * row + 1] = first_slot + std::min(position + (is_causal_ ? 1 : window), length);
    }
    if (pooling == Pooling::kMean || position == (pooling == Pooling::kCls ? 0 : length - 1))
      plan_[Input::kOutputRows][plan_.live[Dimension::kOutputs]++] = static_cast<std::int32_t>(row);
  }
  first_rows_.push_back(plan_.live[Dimension::kOutputs]);
}

std::vector<float> PackedBatch::pooled(std::size_t place) const {
  const auto* rows = reinterpret_cast<const float*>(hidden_.data());
  std::vector<double> sums(hidden_size_);
  for (std::int64_t row = first_rows_[place]; row < first_rows_[place + 1]; ++row) {
    for (std::size_t i = 0; i < hidden_size_; ++i) sums[i] += rows[row * hidden_size_ + i];
  }
  const auto count = static_cast<double>(first_rows_[place + 1] - first_rows_[place]);
  std::vector<float> mean(hidden_size_);
  std::ranges::transform(sums, mean.begin(), [=](double sum) { return static_cast<float>(sum / count); });
  return mean;
}

}  // namespace keel::engine
