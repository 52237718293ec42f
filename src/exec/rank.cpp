#include "exec/rank.h"

#include <algorithm>

#include "base/byte_order.h"
#include "base/errors.h"
#include "os/affinity.h"

namespace keel::exec {

using plan::Collective;
using plan::Exchange;
using plan::Feed;

Result<std::unique_ptr<Rank>> Rank::create(const plan::RankPlan& plan, std::span<const Device> devices,
                                           const TensorStore& weights, const TensorStore& state,
                                           comm::Communicator& group, const DeviceSums& sums) {
  KEEL_ASSIGN(Executor executor, Executor::create(plan.plan, devices, weights, state, sums));
  auto rank = std::make_unique<Rank>(std::move(executor), group);
  rank->widths_.resize(group.size());
  for (HostBuffer& buffer : rank->buffers_) {
    KEEL_ASSIGN(buffer, HostBuffer::allocate(plan.exchange_bytes));
  }
  for (const plan::Shard& shard : plan.shards) KEEL_TRY(rank->bind(shard));
  return rank;
}

Status Rank::bind(const plan::Shard& shard) {
  BoundShard& bound = shards_.emplace_back(BoundShard{shard.feeds, shard.exchanges});
  for (const Exchange& exchange : shard.exchanges) {
    const HostBuffer& buffer = buffers_[bound.values.size() % buffers_.size()];
    if (exchange.source) bound.outputs.push_back(buffer);
    bound.values.push_back(buffer.slice(plan::result_offset(shard, exchange), exchange.type.bytes()));
  }
  for (const Feed feed : shard.feeds) {
    HostBuffer& input = bound.inputs.emplace_back();
    if (feed.kind == Feed::Kind::kResult) input = bound.values[feed.index];
    if (feed.kind != Feed::Kind::kIndices) continue;
    KEEL_ASSIGN(input,
                HostBuffer::allocate(bytes_of(DType::kI32, shard.exchanges[feed.index].type.shape[0])));
  }
  return {};
}

Result<std::span<const std::int32_t>> Rank::indices_of(const Exchange& lookup) const {
  const std::size_t bytes = live_bytes({DType::kI32, {lookup.type.shape[0]}}, lookup.extent, request_.live);
  if (lookup.whole_indices >= request_.inputs.size() || request_.inputs[lookup.whole_indices].size() < bytes)
    return error(kInvalid, "input {} is missing or too small", lookup.whole_indices);
  return std::span(reinterpret_cast<const std::int32_t*>(request_.inputs[lookup.whole_indices].data()),
                   bytes / sizeof(std::int32_t));
}

Status Rank::fill_inputs(BoundShard& shard) {
  for (std::size_t i = 0; i < shard.feeds.size(); ++i) {
    const auto [kind, index] = shard.feeds[i];
    if (kind == Feed::Kind::kGiven)
      shard.inputs[i] = index < request_.inputs.size() ? request_.inputs[index] : HostBuffer();
    if (kind != Feed::Kind::kIndices) continue;
    const Collective& lookup = shard.exchanges[index].collective;
    const plan::Window own = lookup.window(group_.rank());
    KEEL_ASSIGN(const std::span<const std::int32_t> rows, indices_of(shard.exchanges[index]));
    std::byte* local = shard.inputs[i].mutable_data();
    for (const std::int32_t row : rows) {
      if (row < 0 || row >= lookup.borders.back())
        return error(StatusCode::kOutOfRange, "index {} is outside a table of {} rows", row,
                     lookup.borders.back());
      store(local, row >= own.begin && row < own.end() ? static_cast<std::int32_t>(row - own.begin) : 0);
      local += sizeof row;
    }
  }
  return {};
}

Status Rank::run(const Runner::Request& request, bool delivers) noexcept {
  request_ = request;
  delivers_ = delivers;
  const ScopedAffinity between_programs;
  Status outcome = guarded([&]() -> Status {
    if (request.graph >= shards_.size()) return error(kInvalid, "there is no graph {}", request.graph);
    BoundShard& shard = shards_[request.graph];
    KEEL_TRY(fill_inputs(shard));
    return executor_.run({request.graph, request.live, shard.inputs, shard.outputs}, this);
  });
  if (outcome.ok()) return outcome;
  group_.cancel(outcome);
  executor_.abandon();
  return outcome;
}

Status Rank::gather(const Exchange& exchange, std::span<std::byte> value) {
  const Collective& collective = exchange.collective;
  const Shape& shape = exchange.type.shape;
  const std::size_t unit = bytes_of(exchange.type.dtype, plan::values_after(shape, collective.axis));
  for (std::size_t rank = 0; rank < widths_.size(); ++rank)
    widths_[rank] = unit * collective.window(rank).size;
  const std::size_t rows =
      live_bytes(exchange.type, exchange.extent, request_.live) / (unit * shape[collective.axis]);
  const HostBuffer own = exchange.source ? shards_[request_.graph].outputs[*exchange.source] : HostBuffer();
  return group_.all_gather(own.bytes().first(rows * widths_[group_.rank()]), rows, widths_, value);
}

Status Rank::pause(std::size_t index) {
  const BoundShard& shard = shards_[request_.graph];
  const Exchange& exchange = shard.exchanges[index];
  const std::size_t bytes = live_bytes(exchange.type, exchange.extent, request_.live);
  std::span<std::byte> output;
  if (const std::size_t number = exchange.whole_output.value_or(0); exchange.whole_output && delivers_) {
    if (number >= request_.outputs.size() || !request_.outputs[number].writable() ||
        request_.outputs[number].size() < bytes)
      return error(kInvalid, "output {} is missing, read-only or too small", number);
    output = {request_.outputs[number].mutable_data(), bytes};
  }
  const Collective& collective = exchange.collective;
  if (collective.kind == Collective::Kind::kGather && !exchange.result) return gather(exchange, output);

  const std::span value(shard.values[index].mutable_data(), bytes);
  if (collective.kind == Collective::Kind::kGather) {
    KEEL_TRY(gather(exchange, value));
  } else if (collective.kind == Collective::Kind::kBroadcast) {
    KEEL_TRY(group_.broadcast(value, std::ranges::count(collective.borders, 0) - 1));
  } else {
    if (!exchange.source) std::ranges::fill(value, std::byte{0});
    if (exchange.source && collective.kind == Collective::Kind::kLookup) {
      const plan::Window own = collective.window(group_.rank());
      KEEL_ASSIGN(const std::span<const std::int32_t> rows, indices_of(exchange));
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (rows[i] < own.begin || rows[i] >= own.end())
          std::ranges::fill(value.subspan(i * (bytes / rows.size()), bytes / rows.size()), std::byte{0});
      }
    }
    KEEL_TRY(group_.all_reduce({reinterpret_cast<float*>(value.data()), bytes / sizeof(float)}));
  }
  std::ranges::copy(value.first(output.size()), output.begin());
  return {};
}

}  // namespace keel::exec
