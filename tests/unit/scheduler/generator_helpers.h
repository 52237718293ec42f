#pragma once

#include <bit>
#include <vector>

#include "keel/engine/generator.h"
#include "support/engine_helpers.h"

namespace keel::test {

/// It never ends by itself, and its log probabilities show any wrong bit of the logits.
inline GenerationRequest probing_request(std::vector<Token> prompt, std::int32_t max_tokens,
                                         std::uint64_t seed = 1) {
  return {.prompt = std::move(prompt),
          .sampling = {.logit_bias = {{299, -1e9F}}, .temperature = 1.5F, .seed = seed},
          .max_tokens = max_tokens,
          .logprobs = 2};
}

struct Answer {
  std::vector<Token> tokens;
  std::vector<std::uint32_t> bits;
  std::string text;
  Finish finish = Finish::kNotYet;
  std::int32_t reused = 0;
  std::int32_t drafted = 0;
  std::int32_t accepted = 0;

  void add(const Generated& output) {
    must(output.failure);
    text += output.text;
    finish = output.finish;
    reused = output.reused;
    drafted = output.drafted_count;
    accepted = output.accepted_count;
    if (output.token < 0) return;
    tokens.push_back(output.token);
    bits.push_back(std::bit_cast<std::uint32_t>(output.logprob));
    for (const Logprob& other : output.alternatives)
      bits.push_back(std::bit_cast<std::uint32_t>(other.value));
  }
  bool operator==(const Answer& other) const {
    return tokens == other.tokens && bits == other.bits && text == other.text && finish == other.finish;
  }
};

inline std::vector<Answer> answers_to(Generator& generator, const std::vector<GenerationRequest>& requests) {
  std::vector<Answer> answers(requests.size());
  for (Stream stream = must(generator.submit(requests)); !stream.is_over();) {
    for (const Generated& output : must(stream.next())) answers.at(output.request).add(output);
  }
  return answers;
}

inline Answer answer_to(Generator& generator, const GenerationRequest& request) {
  return answers_to(generator, {request}).front();
}

inline Answer lone_answer(const Model& model, const GenerationRequest& request, std::int32_t length = 0) {
  Generator generator =
      must(Generator::create(model, {.length = length, .cache_bytes = 0, .speculation = {.types = "none"}}));
  return answer_to(generator, request);
}

inline std::vector<Token> operator+(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace keel::test
