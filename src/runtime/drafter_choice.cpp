#include "runtime/drafter_choice.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "models/open.h"
#include "models/prediction_head.h"

namespace keel::engine {
namespace {

/// The first name of each drafter is Keel's, and the others are llama.cpp's.
constexpr std::pair<std::string_view, bool DrafterChoice::*> kDrafterNames[] = {
    {"ngram ngram-simple ngram-map-k ngram-map-k4v ngram-mod ngram-cache", &DrafterChoice::ngram},
    {"grammar", &DrafterChoice::grammar},
    {"draft-mtp", &DrafterChoice::mtp},
    {"draft-simple", &DrafterChoice::draft_model}};
constexpr std::string_view kUnimplementedDrafters =
    "draft-eagle3 draft-dflash draft-dspark draft-dflash2 draft-lilicorr";

std::string_view find_word(std::string_view words, std::string_view word) {
  const std::vector<std::string_view> all = split(words, ' ');
  const auto found = std::ranges::find(all, word);
  return found != all.end() ? *found : "";
}

bool is_batch_invariant(const Device& device) {
  const std::pair<std::string, std::string> promise = {"batch_invariant", "yes"};
  return std::ranges::count(device.info().properties, promise) > 0;
}

/// Whether speculation cannot change a bit of the logits, on any rank.
Result<bool> is_batch_invariant(const ModelState& model) {
  const std::string own = std::ranges::all_of(model.placement.list().devices,
                                              [](const Device& device) { return is_batch_invariant(device); })
                              ? "yes"
                              : "no";
  if (!model.job) return own == "yes";
  KEEL_ASSIGN(const std::vector<std::string> all, model.job->gather(own));
  return std::ranges::count(all, "no") == 0;
}

/// Of the ranks of a job, only the first needs to have the file.
Result<bool> is_file_of_head(const ModelState& model, const std::string& path) {
  const Result<formats::ModelFile> file = models::open_model(path);
  const bool is_head = file.ok() && models::is_only_prediction_head(*file);
  if (!model.job) return is_head;
  KEEL_ASSIGN(const std::vector<std::string> all, model.job->gather(is_head ? "yes" : "no"));
  return all.front() == "yes";
}

/// Only there does the head share the model's output weights, which are most of its size.
bool runs_on_one_local_device(const ModelState& model) {
  const DeviceList& list = model.placement.list();
  return !model.job && list.listed == 1 && list.devices.front().info().address.empty();
}

}  // namespace

Result<DrafterChoice> DrafterChoice::parse(std::string_view types) {
  DrafterChoice choice;
  for (const std::string_view listed : split(types, ',')) {
    const std::string_view name = trim(listed);
    const auto* const known = std::ranges::find_if(
        kDrafterNames, [&](const auto& drafter) { return !find_word(drafter.first, name).empty(); });
    if (known != std::end(kDrafterNames)) {
      choice.*known->second = true;
    } else if (name == "auto") {
      choice.is_automatic = true;
    } else if (const std::string_view lacking = find_word(kUnimplementedDrafters, name); !lacking.empty()) {
      choice.unimplemented = lacking;
    } else if (name != "none") {
      return error(kInvalid,
                   "'{}' is not a drafter: use auto, none, ngram, grammar, draft-mtp or draft-simple",
                   printable(name));
    }
  }
  return choice;
}

std::string DrafterChoice::to_string() const {
  std::vector<std::string> chosen;
  for (const auto& [names, flag] : kDrafterNames) {
    if (this->*flag) chosen.emplace_back(names.substr(0, names.find(' ')));
  }
  return chosen.empty() ? "none" : join(chosen, ",");
}

Result<SpeculationOptions> settle_speculation(const ModelState& model, SpeculationOptions options) {
  KEEL_ASSIGN(DrafterChoice choice, DrafterChoice::parse(options.types));
  if (options.max_tokens < 0)
    return error(kInvalid, "the most tokens in a draft must not be negative, but is {}", options.max_tokens);
  if (choice.draft_model && options.draft_model.empty())
    return Status(kInvalid, "the drafter draft-simple needs a draft model");
  if (!choice.unimplemented.empty()) {
    log_message(LogLevel::kWarning,
                fmt::format("Keel has no drafter {}, which changes only the speed", choice.unimplemented));
  }
  if (!choice.takes_file()) options.draft_model.clear();

  const bool has_head = models::has_prediction_head(model.model.file(), model.model.spec());
  if (choice.is_automatic) {
    KEEL_ASSIGN(const bool is_exact, is_batch_invariant(model));
    choice.ngram = choice.ngram || is_exact;
    choice.grammar = choice.grammar || is_exact;
    choice.mtp = choice.mtp ||
                 (is_exact && has_head && options.draft_model.empty() && runs_on_one_local_device(model));
  }
  if (!options.draft_model.empty()) {
    if (!choice.draft_model && !choice.mtp) {
      KEEL_ASSIGN(choice.mtp, is_file_of_head(model, options.draft_model));
    }
    choice.mtp = choice.mtp && !choice.draft_model;
    choice.draft_model = !choice.mtp;
  } else if (choice.mtp && !has_head) {
    log_message(LogLevel::kWarning, "the model has no MTP head to draft with, which changes only the speed");
    choice.mtp = false;
  }
  options.max_tokens = choice.any() ? std::min(options.max_tokens, SpeculationOptions::kMostTokens) : 0;
  options.types = options.max_tokens > 0 ? choice.to_string() : "none";
  return options;
}

}  // namespace keel::engine
