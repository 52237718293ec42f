#pragma once

#include <memory>
#include <vector>

#include "scheduler/prefill_pacer.h"
#include "scheduler/request.h"
#include "scheduler/speculation/speculator.h"

namespace keel::engine {

/// Continuous batching: decides in each step which requests run, where they resume, and which of their tokens
/// the decoder computes. Only one thread at a time may use it, which Generator sees to.
class Scheduler {
 public:
  static Result<std::unique_ptr<Scheduler>> create(const Model& model, const ContextOptions& options,
                                                   const ProgressCallback& progress);
  Scheduler(Model model, std::unique_ptr<Decoder> decoder);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Saves the running requests' prompts, if there is a disk tier.
  ~Scheduler();

  Decoder& decoder() { return *decoder_; }
  /// Those with a slot, the oldest first.
  const RequestList& running() const { return running_; }
  GeneratorStatistics statistics() const;
  /// Of one step.
  std::size_t most_results() const {
    return slots_.size() + static_cast<std::size_t>(cache().layout().draft_rows);
  }

  /// Takes all the groups of requests.
  void add(std::list<RequestList>& groups) { waiting_.splice(waiting_.end(), groups); }

  template <class Test>
  void cancel_if(Test test) {
    for (RequestList& group : waiting_) group.remove_if(test);
    waiting_.remove_if([](const RequestList& group) { return group.empty(); });
    for (Request& request : running_) request.has_ended = request.has_ended || test(request);
  }

  /// As `Generator::step`, but a request has a result for each of its new tokens. The caller may move from
  /// the results.
  Result<std::span<Generated>> step(const ProgressCallback& progress);

 private:
  CacheManager& cache() { return decoder_->cache(); }
  const CacheManager& cache() const { return decoder_->cache(); }
  const ContextOptions& options() const { return decoder_->options(); }
  std::int64_t uncomputed(const Request& request) const {
    return std::ssize(request.task.tokens()) - cache().position(request.sequence);
  }
  /// A context can shrink when it recovers from a lost device.
  bool fits(const Request& request) const { return std::ssize(request.task.tokens()) <= options().length; }
  bool is_answering(const Request& request) const {
    return request.phase == Request::Phase::kRunning && request.task.generated() > 0 &&
           uncomputed(request) == 1;
  }
  bool takes_checkpoints() const { return options().cache_bytes != 0 || store_ || options().sequences > 1; }

  // scheduler_admission.cpp: which requests have slots and pages.
  void admit();
  std::ptrdiff_t slots_of(std::uint64_t group) const;
  std::ptrdiff_t started_in(std::uint64_t group) const;
  bool preempt_a_sibling();
  bool free_a_slot_for(std::uint64_t group);
  Status start_requests();
  bool waits_for_another(Request& request, const CacheManager::Match& match);
  Status start(Request& request, const CacheManager::Match& match);
  void start_running(Request& request);
  std::int64_t pages_short() const;
  void keep_within_pool();
  /// Takes the request's pages away. They stay cached as far as there is room.
  void stop(Request& request);
  void save(Request& request, PromptStore::Saving saving);
  void release_ended();

  // scheduler.cpp: what a step computes.
  Status run_step(const ProgressCallback& progress);
  void forget_cache();
  Status restore_prompts(std::int64_t answers);
  std::int64_t share_out_slice(std::int64_t answers);
  Status compute(const ProgressCallback& progress);
  Status decode_batch(const ProgressCallback& progress);
  void collect_results();
  /// Gives the request its next result, if it has one. Returns whether it goes on after a new token.
  bool collect_result(Request& request, std::int32_t computed);

  // scheduler_drafts.cpp: how drafts enter a step, and how they are verified.
  void propose_drafts();
  std::span<float> draft_logits(const Request& request, std::int32_t token) const;
  void verify_draft(Request& request);
  void drop_drafts();

  Model model_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<PromptStore> store_;
  std::unique_ptr<Speculator> speculator_;
  HostBuffer draft_logits_;    ///< Drafts are verified once their step cannot fail any more.
  bool skips_drafts_ = false;  ///< In the next step.
  PrefillPacer pacer_;
  std::list<RequestList> waiting_;  ///< By group, in the order of their turns.
  RequestList running_;
  std::vector<Request*> slots_;  ///< By sequence.
  std::vector<Request*> prefilling_;
  std::vector<Speculator::Answer> answers_;
  std::vector<BatchItem> batch_;
  std::vector<std::int32_t> positions_;  ///< Of its items.
  std::vector<Generated> results_;
  int slices_without_oldest_ = 0;
  bool disk_has_turn_ = false;      ///< A restoration is waiting for the next slice.
  bool prompts_have_turn_ = false;  ///< A restoration has had the last one.
  GeneratorStatistics totals_;      ///< Only its counts.
};

}  // namespace keel::engine
