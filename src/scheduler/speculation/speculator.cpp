#include "scheduler/speculation/speculator.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "keel/base/log.h"
#include "models/open.h"
#include "models/prediction_head.h"
#include "runtime/draft_model.h"
#include "runtime/drafter_choice.h"
#include "scheduler/speculation/grammar_drafter.h"
#include "scheduler/speculation/model_drafter.h"
#include "scheduler/speculation/ngram_drafter.h"

namespace keel::engine {
namespace {

constexpr float kImaginedGuesses = 4;
/// Each guess makes the earlier ones count this much, so that a tally follows a change in the text.
constexpr float kTallyDecay = 0.97F;
/// What is expected of a draft model or a head that has not guessed yet.
constexpr float kHopedChance = 0.7F;
/// A costly drafter that does not pay is still tried with this share of the time, in case the text changes.
constexpr double kTrialShare = 0.015;
/// Drafts are compared by their first tokens, since the later ones are seldom verified.
constexpr std::int32_t kComparedTokens = 4;
/// A costly drafter stops once the next token has less of a chance to be reached.
constexpr float kLeastChance = 0.1F;

float promise_of(const DraftOffer& offer) {
  return std::accumulate(offer.chances.begin(), offer.chances.begin() + std::min(offer.size, kComparedTokens),
                         0.0F);
}

/// The offer with up to `count` more tokens of this chance.
DraftOffer extended(DraftOffer offer, std::int32_t count, std::int32_t limit, float chance) {
  while (count-- > 0 && offer.size < limit) offer.push(chance);
  return offer;
}

Result<std::unique_ptr<ModelDrafter>> open_model_drafter(const Model& model, const ContextOptions& options,
                                                         const std::optional<Model>& draft_model,
                                                         const ProgressCallback& progress) {
  KEEL_ASSIGN(const Model own, draft_model ? *draft_model : open_prediction_head(model, options.speculation));
  return ModelDrafter::create(own, options, model.info().vocab_size, progress);
}

}  // namespace

float Speculator::Tally::chance(float expected) const {
  return (right + kImaginedGuesses * expected) / (guesses + kImaginedGuesses);
}

void Speculator::Tally::count(bool is_right) {
  right = right * kTallyDecay + (is_right ? 1.0F : 0.0F);
  guesses = guesses * kTallyDecay + 1;
}

Result<std::optional<Model>> Speculator::load_draft_model(const Model& model, const SpeculationOptions& asked,
                                                          const ProgressCallback& progress) {
  if (asked.draft_model.empty() || asked.max_tokens == 0) return std::optional<Model>();
  KEEL_ASSIGN(const DrafterChoice choice, DrafterChoice::parse(asked.types));
  if (!choice.takes_file()) return std::optional<Model>();
  KEEL_ASSIGN(const formats::ModelFile file, models::open_model(asked.draft_model));
  if (!choice.draft_model && (choice.mtp || models::is_only_prediction_head(file)))
    return std::optional<Model>();
  KEEL_ASSIGN(Model draft, open_draft_model(model, asked));
  KEEL_TRY(Decoder::create(draft, {.length = 1}, Paging::kReserved, progress).status());
  return std::optional(std::move(draft));
}

Result<std::unique_ptr<Speculator>> Speculator::create(const Model& model, const Decoder& decoder,
                                                       const SpeculationOptions& asked,
                                                       const std::optional<Model>& draft_model,
                                                       const ProgressCallback& progress) {
  const ContextOptions& options = decoder.options();
  KEEL_ASSIGN(const DrafterChoice choice, DrafterChoice::parse(options.speculation.types));
  if (!choice.any()) return std::unique_ptr<Speculator>();
  std::vector<std::unique_ptr<Drafter>> drafters;
  if (choice.grammar) drafters.push_back(std::make_unique<GrammarDrafter>());
  if (choice.ngram) drafters.push_back(std::make_unique<NgramDrafter>(options.sequences));
  if (choice.mtp || choice.draft_model) {
    KEEL_ASSIGN(const DrafterChoice named, DrafterChoice::parse(asked.types));
    auto costly = open_model_drafter(model, options, draft_model, progress);
    if (costly.ok()) {
      drafters.push_back(*std::move(costly));
    } else if (named.mtp || !asked.draft_model.empty() || costly.status().code() == StatusCode::kCancelled) {
      return costly.status().within(choice.mtp ? "the MTP head" : "the draft model");
    } else if (costly.status().code() == StatusCode::kOutOfMemory) {
      log_message(LogLevel::kInfo, "there is no memory left to draft with the MTP head");
    } else {
      log_failure(LogLevel::kWarning, costly.status().within("not drafting with the MTP head"));
    }
  }
  return std::make_unique<Speculator>(decoder.cache().layout(), std::move(drafters));
}

Speculator::Speculator(const CacheLayout& layout, std::vector<std::unique_ptr<Drafter>> drafters)
    : adapts_(layout.options.speculation.adapts), costs_(layout.options.pass_logits) {
  const auto sequences = static_cast<std::size_t>(layout.options.sequences);
  for (std::unique_ptr<Drafter>& drafter : drafters)
    sources_.push_back({std::move(drafter), std::vector<Track>(sequences)});
  choices_.reserve(sequences);
  offers_.reserve(sequences);
  trial_offers_.reserve(sequences);
  open_.reserve(sequences);
}

DraftOffer Speculator::offer_of(const Source& source, const Track& track) {
  DraftOffer offer;
  for (const std::uint8_t level :
       std::span(track.draft.levels).first(static_cast<std::size_t>(track.draft.size)))
    offer.push(track.by_level[level].chance(source.drafter->expected_chance(level)));
  return offer;
}

float Speculator::usual_chance(const Source& source, const Track& track) {
  return track.overall.chance(source.overall.chance(kHopedChance));
}

void Speculator::consider(std::size_t answer, const Source& source, const Track& track) {
  const DraftOffer offer = offer_of(source, track);
  if (promise_of(offer) <= promise_of(offers_[answer])) return;
  offers_[answer] = offer;
  choices_[answer] = &track.draft;
}

void Speculator::give_up(Source& source, const Status& failure) {
  source.drafter.reset();
  static_cast<void>(guarded([&] {
    log_failure(LogLevel::kWarning,
                failure.within("a drafter has failed, and generation goes on without it"));
    return Status();
  }));
}

Result<bool> Speculator::extend(Source& source) {
  Result<bool> outcome = guarded([&] { return source.drafter->extend(open_); });
  if (!outcome.ok()) give_up(source, outcome.status());
  return outcome;
}

void Speculator::propose(std::span<const Answer> answers, std::int32_t most_tokens) {
  if (most_tokens <= 0 || (adapts_ && !costs_.knows(std::ssize(answers)))) return;
  choices_.assign(answers.size(), nullptr);
  offers_.assign(answers.size(), {});
  double spent = 0;
  for (Source& source : sources_) {
    if (!source.drafter) continue;
    open_.clear();
    for (const auto& [request, limit] : answers) {
      Track& track = source.tracks[request->sequence];
      track.draft = {request, std::min(limit, most_tokens)};
      track.start = request->task.tokens().size();
      if (!track.draft.is_full()) open_.push_back(&track.draft);
    }
    if (source.drafter->is_costly()) {
      spent += draft_costly(source, answers, most_tokens);
    } else {
      static_cast<void>(extend(source));
    }
    for (std::size_t i = 0; source.drafter && i < answers.size(); ++i)
      consider(i, source, source.tracks[answers[i].request->sequence]);
  }
  if (adapts_) {
    plan_drafts(offers_, most_tokens, costs_, spent);
  } else {
    take_whole_drafts(offers_, most_tokens);
  }
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (offers_[i].taken > 0)
      answers[i].request->draft =
          std::span(choices_[i]->tokens).first(static_cast<std::size_t>(offers_[i].taken));
  }
}

/// Compares the drafts as they are with what a few more calls are expected to make of them.
bool Speculator::pays_to_extend(const Source& source, std::span<const Answer> answers,
                                std::int32_t most_tokens, double spent) {
  const auto value_after = [&](std::int32_t calls) {
    trial_offers_ = offers_;
    for (std::size_t i = 0; i < answers.size(); ++i) {
      const Track& track = source.tracks[answers[i].request->sequence];
      const bool is_open = std::ranges::count(open_, &track.draft) > 0;
      const DraftOffer own = extended(offer_of(source, track), is_open ? calls : 0, track.draft.limit,
                                      usual_chance(source, track));
      if (promise_of(own) > promise_of(offers_[i])) trial_offers_[i] = own;
    }
    return plan_drafts(trial_offers_, most_tokens, costs_, spent + calls * source.call_seconds);
  };
  const double now = value_after(0);
  for (std::int32_t calls = 1; calls <= kComparedTokens; ++calls) {
    if (value_after(calls) > now) return true;
  }
  return false;
}

double Speculator::draft_costly(Source& source, std::span<const Answer> answers, std::int32_t most_tokens) {
  using Clock = std::chrono::steady_clock;
  constexpr double kCallRate = 0.2;
  for (std::size_t i = 0; adapts_ && i < answers.size(); ++i) {
    Track& track = source.tracks[answers[i].request->sequence];
    if (promise_of(extended({}, kComparedTokens, track.draft.limit, usual_chance(source, track))) <=
        promise_of(offers_[i]))
      std::erase(open_, &track.draft);
  }
  if (adapts_) source.rest_seconds += costs_.seconds(std::ssize(answers));
  double spent = 0;
  for (std::int32_t calls = 1; !open_.empty(); ++calls) {
    const bool is_trial = calls == 1 && kTrialShare * source.rest_seconds >= source.call_seconds;
    if (adapts_ && !is_trial && !pays_to_extend(source, answers, most_tokens, spent)) break;
    const Clock::time_point start = Clock::now();
    const Result<bool> is_usual = extend(source);
    if (!is_usual.ok()) return spent;
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (*is_usual)
      source.call_seconds += (seconds - source.call_seconds) * (source.call_seconds > 0 ? kCallRate : 1);
    // A trial that had much to read is paid off before the next.
    source.rest_seconds = std::min(source.call_seconds - seconds, 0.0) / kTrialShare;
    spent += seconds;
    std::erase_if(open_, [&](const Draft* draft) {
      if (draft->is_full() || draft->size < calls) return true;
      return adapts_ && offer_of(source, source.tracks[draft->request->sequence]).chances[draft->size - 1] <
                            kLeastChance;
    });
  }
  source.drafter->finish();
  return spent;
}

void Speculator::learn(const Request& request) {
  const std::span<const Token> tokens = request.task.tokens();
  for (Source& source : sources_) {
    Track& track = source.tracks[request.sequence];
    const std::size_t known =
        std::min<std::size_t>(std::exchange(track.draft.size, 0), tokens.size() - track.start);
    for (std::size_t i = 0; i < known; ++i) {
      const bool is_right = track.draft.tokens[i] == tokens[track.start + i];
      for (Tally* tally : {&track.by_level[track.draft.levels[i]], &track.overall, &source.overall})
        tally->count(is_right);
      if (!is_right) break;
    }
  }
}

void Speculator::observe(const Request& request, std::int32_t position, std::span<const float> hidden) {
  for (Source& source : sources_) {
    if (!source.drafter) continue;
    const Status outcome = guarded([&] { return source.drafter->observe(request, position, hidden); });
    if (!outcome.ok()) give_up(source, outcome);
  }
}

void Speculator::release(const Request& request) {
  for (Source& source : sources_) {
    if (source.drafter) source.drafter->release(request);
    source.tracks[request.sequence] = {};
  }
}

}  // namespace keel::engine
