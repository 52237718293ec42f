#include "exec/executor.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::exec {
namespace {

using Kind = plan::Step::Kind;

std::size_t live_bytes(const plan::Step& step, std::span<const std::int64_t> live) {
  const auto id = static_cast<std::size_t>(step.extent.id);
  // The queue refuses live sizes that make no sense.
  if (!step.extent || id >= live.size()) return step.type.bytes();
  const std::int64_t capacity = step.type.shape[0];
  return step.type.bytes() / static_cast<std::size_t>(capacity) *
         static_cast<std::size_t>(std::clamp<std::int64_t>(live[id], 0, capacity));
}

}  // namespace

Result<Executor> Executor::create(const plan::Plan& plan, std::span<const Device> devices,
                                  const TensorStore& weights, const TensorStore& state) {
  Executor executor;
  KEEL_ASSIGN(executor.schedules_, bind_plan(plan, devices, weights, state));
  executor.inline_queues_.resize(devices.size());
  executor.threaded_queues_.resize(devices.size());
  for (const plan::Schedule& schedule : plan.schedules) {
    for (const plan::Step& step : schedule.steps) {
      if (executor.inline_queues_[step.device]) continue;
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
    if (size >= live_bytes(step, live)) continue;
    return error(StatusCode::kInvalidArgument, "a buffer of {} bytes is too small for {} live ones", size,
                 live_bytes(step, live));
  }
  return {};
}

Status Executor::reset() {
  for (Queues* queues : {&inline_queues_, &threaded_queues_}) {
    for (std::optional<Queue>& queue : *queues) {
      if (queue) KEEL_TRY(queue->reset());
    }
  }
  needs_reset_ = false;
  return {};
}

// Each device has one queue in use, so its arena and its state need no ordering beyond the queue's own.
Status Executor::submit(const Request& request, Queues& queues) {
  KEEL_TRY(check(request));
  if (needs_reset_) KEEL_TRY(reset());
  const BoundSchedule& schedule = schedules_[request.graph];
  Lane& lane = lanes_[(oldest_ + under_way_++) % lanes_.size()];
  std::fill(lane.buffer_events.begin(), lane.buffer_events.end(), Event());
  for (const auto& [step, tensor, program] : schedule.steps) {
    Queue& queue = *queues[step.device];
    Event& event = lane.device_events[step.device];
    if (step.kind == Kind::kRun) {
      event = queue.run(program, tensor, request.live);
      continue;
    }
    const std::size_t bytes = live_bytes(step, request.live);
    if (step.kind == Kind::kInput) {
      event = queue.write(tensor, 0, request.inputs[step.index].slice(0, bytes));
    } else if (step.kind == Kind::kOutput) {
      event = queue.read(tensor, 0, request.outputs[step.index].slice(0, bytes));
    } else {
      const HostBuffer buffer = lane.staging[step.index].slice(0, bytes);
      Event& last = lane.buffer_events[step.index];
      event = last = step.kind == Kind::kSend ? queue.read(tensor, 0, buffer, {&last, 1})
                                              : queue.write(tensor, 0, buffer, {&last, 1});
    }
  }
  return {};
}

Status Executor::run(const Request& request) {
  if (under_way_ > 0) return error(StatusCode::kInvalidArgument, "another run is under way");
  KEEL_TRY(submit(request, inline_queues_));
  return finish_oldest();
}

Status Executor::start(const Request& request) {
  if (under_way_ == depth()) return error(StatusCode::kInvalidArgument, "{} runs are under way", under_way_);
  return submit(request, depth() == 1 ? inline_queues_ : threaded_queues_);
}

Status Executor::finish_oldest() {
  if (under_way_ == 0) return error(StatusCode::kInvalidArgument, "no run is under way");
  for (const Event& event : lanes_[oldest_].device_events) {
    if (Status outcome = event.wait(); !outcome.ok()) {
      abandon();
      return outcome;
    }
  }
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
