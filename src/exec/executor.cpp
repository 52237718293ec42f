#include "exec/executor.h"

#include <algorithm>
#include <array>

#include "base/errors.h"

namespace keel::exec {

using Kind = plan::Step::Kind;

std::size_t live_bytes(const TensorType& type, Extent extent, std::span<const std::int64_t> live) {
  const auto id = static_cast<std::size_t>(extent.id);
  if (!extent || id >= live.size()) return type.bytes();
  const std::int64_t capacity = type.shape[0];
  return type.bytes() / static_cast<std::size_t>(capacity) *
         static_cast<std::size_t>(std::clamp<std::int64_t>(live[id], 0, capacity));
}

Result<Executor> Executor::create(const plan::Plan& plan, std::span<const Device> devices,
                                  const TensorStore& weights, const TensorStore& state,
                                  const DeviceSums& sums) {
  Executor executor;
  KEEL_ASSIGN(executor.schedules_, bind_plan(plan, devices, weights, state));
  KEEL_TRY(link_transfers(plan, devices, executor.schedules_));
  for (BoundSchedule& schedule : executor.schedules_) link_sums(sums, schedule);
  if (plan.borrowing) {
    executor.borrowing_tokens_ = plan.borrowing->tokens;
    executor.least_borrowing_tokens_ = plan.borrowing->least_tokens;
  }
  executor.inline_queues_.resize(devices.size());
  executor.threaded_queues_.resize(devices.size());
  executor.group_events_.resize(devices.size());
  for (const plan::Schedule& schedule : plan.schedules) {
    for (const plan::Step& step : schedule.steps) {
      if (step.kind == Kind::kPause || executor.inline_queues_[step.device]) continue;
      const Device& device = devices[step.device];
      KEEL_ASSIGN(executor.inline_queues_[step.device], device.make_queue(QueueStart::kOnWait));
      if (plan.depth == 1) continue;
      KEEL_ASSIGN(executor.threaded_queues_[step.device], device.make_queue(QueueStart::kAtOnce));
    }
  }
  executor.lanes_.resize(plan.depth,
                         {{}, std::vector<Event>(plan.staging.size()), std::vector<Event>(devices.size())});
  for (Lane& lane : executor.lanes_) {
    for (const std::size_t bytes : plan.staging) {
      KEEL_ASSIGN(lane.staging.emplace_back(), HostBuffer::allocate(bytes));
    }
  }
  return executor;
}

std::size_t Executor::schedule_for(const Request& request) const {
  const bool borrows = borrowing_tokens_ && request.graph + 2 == schedules_.size() &&
                       borrowing_tokens_.id < std::ssize(request.live) &&
                       request.live[borrowing_tokens_.id] >= least_borrowing_tokens_;
  return request.graph + (borrows ? 1 : 0);
}

Status Executor::check(const Request& request) const {
  const auto& [graph, live, inputs, outputs] = request;
  if (graph >= schedules_.size()) return error(StatusCode::kInvalidArgument, "there is no graph {}", graph);
  const BoundSchedule& schedule = schedules_[graph];
  if (inputs.size() != schedule.input_count || outputs.size() != schedule.output_count) {
    return error(StatusCode::kInvalidArgument, "the graph has {} inputs and {} outputs, not {} and {}",
                 schedule.input_count, schedule.output_count, inputs.size(), outputs.size());
  }
  for (const BoundStep& bound : schedule.steps) {
    const plan::Step& step = bound.step;
    if (step.kind != Kind::kInput && step.kind != Kind::kOutput) continue;
    const std::size_t size = (step.kind == Kind::kInput ? inputs : outputs)[step.index].size();
    if (size >= live_bytes(step.type, step.extent, live)) continue;
    return error(StatusCode::kInvalidArgument, "a buffer of {} bytes is too small for {} live ones", size,
                 live_bytes(step.type, step.extent, live));
  }
  return {};
}

Status Executor::reset() {
  for (Queues* queues : {&inline_queues_, &threaded_queues_}) {
    for (std::optional<Queue>& queue : *queues) {
      if (queue) KEEL_TRY(queue->reset());
    }
  }
  std::ranges::fill(group_events_, Event());
  needs_reset_ = false;
  return {};
}

// Each device has one queue in use, so only what devices share needs ordering beyond the queue's own.
Event Executor::enqueue(const BoundStep& bound, const Request& request, Lane& lane, Queue& queue) const {
  const auto& [step, tensor, program, group, links, addend] = bound;
  std::array<Event, 2> events;
  std::size_t count = 0;
  if (group) events[count++] = group_events_[*group];
  const bool is_loan = step.kind == Kind::kLend || step.kind == Kind::kBorrow;
  if (step.kind == Kind::kSend || step.kind == Kind::kReceive || is_loan)
    events[count++] = lane.buffer_events[step.index];
  const std::span after(events.data(), count);
  if (step.kind == Kind::kRun) return queue.run(program, tensor, request.live, after);
  if (is_loan) {
    const HostBuffer piece = lane.staging[step.index].slice(0, step.size);
    return lane.buffer_events[step.index] = step.kind == Kind::kLend
                                                ? queue.read(tensor, step.offset, piece, after)
                                                : queue.write(tensor, step.offset, piece, after);
  }
  const std::size_t bytes = live_bytes(step.type, step.extent, request.live);
  if (addend) return use_link(queue, links.front(), addend, tensor, bytes, after);
  if (step.kind == Kind::kInput)
    return queue.write(tensor, 0, request.inputs[step.index].slice(0, bytes), after);
  if (step.kind == Kind::kOutput)
    return queue.read(tensor, 0, request.outputs[step.index].slice(0, bytes), after);
  const bool sends = step.kind == Kind::kSend;
  Event& last = lane.buffer_events[step.index];
  if (links.empty()) {
    const HostBuffer buffer = lane.staging[step.index].slice(0, bytes);
    last = sends ? queue.read(tensor, 0, buffer, after) : queue.write(tensor, 0, buffer, after);
  } else {
    last = use_link(queue, links[&lane - lanes_.data()], sends ? tensor : Tensor(), sends ? Tensor() : tensor,
                    bytes, after);
  }
  return last;
}

Status Executor::submit(const Request& request, Queues& queues, Pauses* pauses) {
  KEEL_TRY(check(request));
  if (needs_reset_) KEEL_TRY(reset());
  Lane& lane = lanes_[(oldest_ + under_way_++) % lanes_.size()];
  lane.schedule = schedule_for(request);
  const BoundSchedule& schedule = schedules_[lane.schedule];
  std::fill(lane.buffer_events.begin(), lane.buffer_events.end(), Event());
  std::fill(lane.device_events.begin(), lane.device_events.end(), Event());
  for (const BoundStep& bound : schedule.steps) {
    const plan::Step& step = bound.step;
    if (step.kind == Kind::kPause) {
      KEEL_TRY(await(lane));
      if (pauses != nullptr) KEEL_TRY(pauses->pause(step.index));
      continue;
    }
    lane.device_events[step.device] = enqueue(bound, request, lane, *queues[step.device]);
    if (bound.group) group_events_[*bound.group] = lane.device_events[step.device];
  }
  return {};
}

Status Executor::run(const Request& request, Pauses* pauses) {
  if (under_way_ > 0) return error(StatusCode::kInvalidArgument, "another run is under way");
  KEEL_TRY(submit(request, inline_queues_, pauses));
  return finish_oldest();
}

Status Executor::start(const Request& request) {
  if (under_way_ == depth()) return error(StatusCode::kInvalidArgument, "{} runs are under way", under_way_);
  return submit(request, depth() == 1 ? inline_queues_ : threaded_queues_, nullptr);
}

Status Executor::await(const Lane& lane) {
  // In this order a device finds its inputs ready, and takes all its commands at once.
  for (const std::size_t device : schedules_[lane.schedule].devices) {
    if (Status outcome = lane.device_events[device].wait(); !outcome.ok()) {
      abandon();
      return outcome;
    }
  }
  return {};
}

Status Executor::finish_oldest() {
  if (under_way_ == 0) return error(StatusCode::kInvalidArgument, "no run is under way");
  KEEL_TRY(await(lanes_[oldest_]));
  oldest_ = (oldest_ + 1) % lanes_.size();
  --under_way_;
  return {};
}

void Executor::abandon() noexcept {
  if (under_way_ == 0) return;
  for (Queues* queues : {&inline_queues_, &threaded_queues_}) {
    for (std::optional<Queue>& queue : *queues) {
      if (queue && !queue->finish().ok()) needs_reset_ = true;
    }
  }
  under_way_ = 0;
}

}  // namespace keel::exec
