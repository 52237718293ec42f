#include "journey.h"

#include <algorithm>

namespace keel::test {
namespace {

template <class T, class Place>
Status keep(Result<T> result, Place& place) {
  KEEL_ASSIGN(place, std::move(result));
  return {};
}

}  // namespace

Status Journey::advance(Step end) {
  for (; step_ < end; step_ = static_cast<Step>(step_ + 1)) KEEL_TRY(take_step());
  return {};
}

Status Journey::take_step() {
  switch (step_) {
    case kOpen: return keep(Model::open(path_, options_), model_);
    case kTokenize: return keep(model_->tokenize(is_long() ? kLongText : "ab \xC3\xA9<|bos|> 7 89"), prompt_);
    case kCreateContext:
      return keep(Context::create(*model_,
                                  {.length = is_long() ? kLongLength : kLength, .pass_tokens = pass_tokens_}),
                  context_);
    case kCreateSampler: return keep(Sampler::create({.repeat_penalty = 1.5F, .temperature = 0}), sampler_);
    case kPrompt: return decode(prompt_);
    case kSample:
      sampler_->reset();
      KEEL_TRY(sampler_->accept(prompt_));
      return keep(sampler_->sample(outcome_.logits), outcome_.token);
    case kExtend: return decode({&outcome_.token, 1});
    default: return keep(model_->detokenize(prompt_, true), outcome_.text);
  }
}

Status Journey::decode(std::span<const Token> tokens) {
  std::array<BatchItem, kLongLength> batch{};
  for (std::size_t i = 0; i < tokens.size(); ++i) batch.at(i) = {tokens[i], 0, i + 1 == tokens.size()};
  return context_->decode(std::span(batch).first(tokens.size()),
                          [this](std::size_t, std::span<const float> logits) {
                            std::copy(logits.begin(), logits.end(), outcome_.logits.begin());
                            return Status();
                          });
}

}  // namespace keel::test
