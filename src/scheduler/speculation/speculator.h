#pragma once

#include <memory>
#include <vector>

#include "runtime/decoder.h"
#include "scheduler/speculation/draft_planner.h"
#include "scheduler/speculation/drafter.h"

namespace keel::engine {

/// Gives answers their drafts. It asks the drafters, measures how often each is right and what a pass costs,
/// and keeps the tokens that are worth verifying.
///
/// A guess is compared with the token that follows even if it was not verified. So the acceptance is known
/// without paying for passes.
class Speculator {
 public:
  struct Answer {
    Request* request;
    std::int32_t most_tokens;  ///< Of its draft.
  };

  /// Loads the weights of the draft model that the options name, if any. That must come first, because a
  /// context takes its share of whatever memory is free.
  static Result<std::optional<Model>> load_draft_model(const Model& model, const SpeculationOptions& asked,
                                                       const ProgressCallback& progress);
  /// `asked` are the options as the user gave them. Returns null if the decoder's options have no drafter.
  static Result<std::unique_ptr<Speculator>> create(const Model& model, const Decoder& decoder,
                                                    const SpeculationOptions& asked,
                                                    const std::optional<Model>& draft_model,
                                                    const ProgressCallback& progress);
  Speculator(const CacheLayout& layout, std::vector<std::unique_ptr<Drafter>> drafters);

  /// Sets the `draft` of each answer of a step, to at most `most_tokens` in all. It stays valid until the
  /// next call.
  void propose(std::span<const Answer> answers, std::int32_t most_tokens);
  /// Learns from the tokens that have followed the last proposal, if there was one for this request.
  void learn(const Request& request);
  PassCosts& costs() { return costs_; }

  /// As those of Drafter.
  void observe(const Request& request, std::int32_t position, std::span<const float> hidden);
  void release(const Request& request);

 private:
  /// How often a drafter's guesses have been right lately. It starts from a few imagined ones.
  struct Tally {
    float right = 0;
    float guesses = 0;

    float chance(float expected) const;
    void count(bool is_right);
  };
  /// One drafter's work for one sequence.
  struct Track {
    Draft draft;
    std::size_t start = 0;  ///< The request's number of tokens when it was drafted.
    std::array<Tally, kConfidenceLevels> by_level;
    Tally overall;
  };
  struct Source {
    std::unique_ptr<Drafter> drafter;  ///< Null once it has failed.
    std::vector<Track> tracks;         ///< By sequence.
    Tally overall;
    double call_seconds = 0;
    double rest_seconds = 0;  ///< How much the passes have taken since it was last called.
  };

  static DraftOffer offer_of(const Source& source, const Track& track);
  static float usual_chance(const Source& source, const Track& track);
  /// Makes a draft the answer's choice, if it promises more than the choice so far.
  void consider(std::size_t answer, const Source& source, const Track& track);
  /// Gives up a drafter that fails.
  Result<bool> extend(Source& source);
  static void give_up(Source& source, const Status& failure);
  /// Calls a costly drafter for as long as that pays, and returns the time that it took.
  double draft_costly(Source& source, std::span<const Answer> answers, std::int32_t most_tokens);
  bool pays_to_extend(const Source& source, std::span<const Answer> answers, std::int32_t most_tokens,
                      double spent);

  bool adapts_;
  std::vector<Source> sources_;
  PassCosts costs_;
  // For each answer of a step:
  std::vector<const Draft*> choices_;
  std::vector<DraftOffer> offers_;
  std::vector<DraftOffer> trial_offers_;
  std::vector<Draft*> open_;  ///< The drafts that a drafter is to extend.
};

}  // namespace keel::engine
