#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "backends/cpu/step.h"
#include "os/thread_pool.h"

namespace keel::cpu {

/// What the compiler makes of a graph.
struct LoweredGraph {
  std::deque<Buffer> buffers;  ///< The steps point into it.
  std::vector<std::unique_ptr<Step>> steps;
  std::vector<backend::HostStorage*> written;
  std::size_t scratch_offset = 0;  ///< Where in the workspace the threads' scratch begins.
  std::size_t scratch_bytes = 0;   ///< For each thread.
  std::size_t workspace_bytes = 0;
};

/// Runs its steps as one parallel region, and allocates nothing. One run at a time.
class Program final : public backend::Program, private ThreadPool::Work {
 public:
  Program(LoweredGraph lowered, std::size_t extents);

  std::size_t workspace_bytes() const override { return lowered_.workspace_bytes; }
  Status run(ThreadPool& pool, std::byte* workspace, std::span<const std::int64_t> live);

 private:
  void group_into_phases();
  void run(std::size_t phase, std::int64_t begin, std::int64_t end, int worker) noexcept override;
  bool use_pause(std::size_t phase, int worker, std::size_t turn) noexcept override;

  LoweredGraph lowered_;

  // The current run. Phase i does `active_[first_step_[i]]` and those after it, up to the next phase's.
  Run run_{};
  int threads_ = 1;
  std::vector<std::int64_t> grouped_for_;  ///< The live sizes that the phases were made for.
  std::vector<ThreadPool::Phase> phases_;
  std::vector<std::size_t> first_step_;
  std::vector<const Step*> active_;
  std::atomic<bool> failed_ = false;
  Status failure_;
};

}  // namespace keel::cpu
