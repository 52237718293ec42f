#include "support/engine_helpers.h"

#include <bit>
#include <cmath>
#include <random>

#include "base/strings.h"
#include "keel/backends/devices.h"
#include "keel/base/log.h"
#include "runtime/model_state.h"
#include "support/sanitizers.h"

namespace keel::test {

Model open_on(const std::string& path, std::string_view devices, ModelOptions options) {
  for (const std::string_view device : split(devices, ','))
    options.devices.push_back(must(DeviceSpec::parse(device)));
  return must(Model::open(path, options));
}

Result<Model> open_on(const std::string& path, const std::vector<Device>& devices, ModelOptions options) {
  for (const Device& device : devices) options.devices.push_back({.driver = device.info().name});
  KEEL_ASSIGN(engine::DeviceList list, engine::DeviceList::adopt(devices, options));
  return engine::ModelState::open(path, std::move(list), options);
}

std::vector<std::string> cpu_variants() {
  const Device cpu = must(open_device("cpu"));
  std::vector<std::string> variants;
  for (const auto& [key, value] : cpu.info().properties) {
    if (key != "isas") continue;
    for (const std::string_view isa : split(value, ','))
      variants.push_back("cpu:isa=" + std::string(trim(isa)));
  }
  if (variants.empty()) throw std::runtime_error("the cpu device lists no instruction sets");
  // They all divide work in the same way, so one is enough to find a race.
  if (kThreadSanitized) return {variants.back()};
  return variants;
}

std::vector<Token> some_tokens(std::size_t count, Token vocab_size, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % vocab_size);
  return tokens;
}

std::vector<BatchItem> batch_of(std::span<const Token> tokens, std::int32_t sequence) {
  std::vector<BatchItem> batch;
  for (const Token token : tokens) batch.push_back({token, sequence, true});
  return batch;
}

std::vector<float> logits_of(Context& context, std::span<const BatchItem> batch) {
  std::vector<float> rows;
  must(context.decode(batch, [&](std::size_t, std::span<const float> logits) {
    rows.insert(rows.end(), logits.begin(), logits.end());
    return Status();
  }));
  return rows;
}

std::vector<float> logits_of(const Model& model, std::span<const Token> tokens,
                             const ContextOptions& options) {
  Context context = must(Context::create(model, options));
  return logits_of(context, batch_of(tokens));
}

::testing::AssertionResult copies_sequences(const Model& model, DType cache_type) {
  const std::vector<Token> tokens = some_tokens(21);
  const auto part = [&](std::size_t begin, std::size_t end, std::int32_t sequence) {
    return batch_of(std::span(tokens).subspan(begin, end - begin), sequence);
  };
  Context context = must(Context::create(
      model, {.length = 24, .sequences = 2, .key_type = cache_type, .value_type = cache_type}));
  must(context.decode(part(0, 19, 1)));
  must(context.decode(part(7, 12, 0)));
  must(context.copy(1, 0, 3));
  must(context.copy(1, 0, 18));
  must(context.truncate(1, 18));
  return same_bits(logits_of(context, part(18, 21, 0)), logits_of(context, part(18, 21, 1)));
}

double normalized_error(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double power = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{actual[i]} - expected[i], 2);
    power += std::pow(expected[i], 2);
  }
  return error / power;
}

std::vector<float> prompt_then_steps(const Model& model, std::int32_t pass_tokens) {
  const std::vector<BatchItem> batch = batch_of(some_tokens(23, model.info().vocab_size));
  Context context = must(Context::create(model, {.length = 23, .pass_tokens = pass_tokens}));
  std::vector<float> rows = logits_of(context, std::span(batch).first(20));
  for (const BatchItem& item : std::span(batch).subspan(20)) {
    const std::vector<float> row = logits_of(context, {&item, 1});
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return rows;
}

::testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size() || actual.empty()) {
    return ::testing::AssertionFailure() << actual.size() << " values against " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<std::uint32_t>(actual[i]) == std::bit_cast<std::uint32_t>(expected[i])) continue;
    return ::testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

CapturedLog::CapturedLog() {
  set_log_sink([this](LogLevel level, std::string_view message) {
    if (level != LogLevel::kDebug) text_.append(message).append("\n");
  });
}

CapturedLog::~CapturedLog() { set_log_sink({}); }

}  // namespace keel::test
