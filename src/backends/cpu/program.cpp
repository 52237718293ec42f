#include "backends/cpu/program.h"

#include <algorithm>

#include "base/errors.h"
#include "os/trace.h"

namespace keel::cpu {
namespace {

void add_to_trace(const Step& step, std::int64_t start) {
  thread_local const trace::Track track = trace::add_track("cpu", "thread");
  const std::string_view op = to_string(step.op);
  trace::add({track, op, step.node_name.empty() ? op : step.node_name, start, trace::now()});
}

}  // namespace

Program::Program(LoweredGraph lowered, std::size_t extents)
    : lowered_(std::move(lowered)), grouped_for_(extents), phases_(lowered_.steps.size()) {
  first_step_.reserve(phases_.size() + 1);
  active_.reserve(phases_.size());
}

/// Neighbouring steps of one unit share a phase, so one thread does them with no hand-over between.
/// When decoding, that is everything between two matmuls.
void Program::group_into_phases() {
  first_step_.clear();
  active_.clear();
  for (const std::unique_ptr<Step>& step : lowered_.steps) {
    const std::int64_t units = step->units(run_);
    if (units == 0) continue;
    const std::size_t count = first_step_.size();
    if (units > 1 || count == 0 || phases_[count - 1].units > 1) {
      phases_[count].units = units;
      first_step_.push_back(active_.size());
    }
    active_.push_back(step.get());
  }
  first_step_.push_back(active_.size());
}

Status Program::run(ThreadPool& pool, std::byte* workspace, std::span<const std::int64_t> live) {
  for (backend::HostStorage* storage : lowered_.written) KEEL_TRY(storage->make_writable());
  run_ = {workspace, live};
  threads_ = pool.size();
  failed_ = false;
  if (first_step_.empty() || !std::ranges::equal(live, grouped_for_)) {
    std::ranges::copy(live, grouped_for_.begin());
    group_into_phases();
  }
  pool.run(std::span(phases_).first(first_step_.size() - 1), *this);
  return std::exchange(failure_, {});
}

void Program::run(std::size_t phase, std::int64_t begin, std::int64_t end, int worker) noexcept {
  std::byte* scratch =
      run_.workspace + lowered_.scratch_offset + static_cast<std::size_t>(worker) * lowered_.scratch_bytes;
  for (std::size_t i = first_step_[phase];
       i < first_step_[phase + 1] && !failed_.load(std::memory_order_relaxed); ++i) {
    const std::int64_t start = trace::enabled() ? trace::now() : 0;
    Status status = guarded([&] { return active_[i]->run(run_, begin, end, scratch); });
    if (start != 0) add_to_trace(*active_[i], start);
    if (!status.ok() && !failed_.exchange(true)) failure_ = std::move(status);
  }
}

/// Between two matmuls the memory would be idle, so a waiting thread fetches its share of the next one.
bool Program::use_pause(std::size_t phase, int worker, std::size_t turn) noexcept {
  constexpr std::size_t kPhasesAhead = 4;
  const std::size_t last = std::min(phase + kPhasesAhead, first_step_.size() - 2);
  for (std::size_t next = phase + 1; next <= last; ++next) {
    const Step& step = *active_[first_step_[next]];
    if (step.streams_weights())
      return step.fetch_weights(run_, ThreadPool::share_start(phases_[next].units, worker, threads_), turn);
  }
  return false;
}

}  // namespace keel::cpu
