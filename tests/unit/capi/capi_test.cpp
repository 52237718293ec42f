#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <thread>

#include "keel/keel.h"
#include "support/model_generator.h"
#include "support/temp_dir.h"

namespace keel::test {
namespace {

void expect_ok(keel_status status) {
  if (status != KEEL_OK) throw std::runtime_error(keel_last_error());
}

/// Cancels at the report whose number `user` points to.
bool count_down(void* user, const char* /*task*/, uint64_t /*done*/, uint64_t /*total*/) {
  return --*static_cast<int*>(user) > 0;
}

class CApi : public ::testing::Test {
 protected:
  CApi() { expect_ok(keel_model_open(path.c_str(), nullptr, &model)); }
  ~CApi() override { keel_model_free(model); }

  keel_sampling greedy() const {
    keel_sampling sampling{.size = sizeof sampling};
    expect_ok(keel_model_get_sampling(model, &sampling));
    sampling.temperature = 0;
    return sampling;
  }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.tied = false});
  keel_model* model = nullptr;
};

TEST_F(CApi, ANullHandleIsAnError) {
  keel_array* array = nullptr;
  keel_context* context = nullptr;
  keel_generator* generator = nullptr;
  keel_device_info device_info{.size = sizeof device_info};
  keel_array_info array_info{.size = sizeof array_info};
  keel_model_info model_info{.size = sizeof model_info};
  keel_sampling sampling = greedy();
  const keel_request request{.size = sizeof request};
  const int64_t shape = 1;
  float value = 0;
  keel_token token = 0;
  size_t count = 0;
  int call = 0;
  for (const keel_status status : {keel_list_devices(nullptr, nullptr),
                                   keel_device_open("cpu", nullptr),
                                   keel_device_get_info(nullptr, &device_info),
                                   keel_device_free(nullptr),
                                   keel_array_create(nullptr, KEEL_F32, &shape, 1, &array),
                                   keel_array_get_info(nullptr, &array_info),
                                   keel_array_write(nullptr, &value, 4),
                                   keel_array_read(nullptr, &value, 4),
                                   keel_array_copy(nullptr, nullptr, &array),
                                   keel_array_free(nullptr),
                                   keel_model_open(path.c_str(), nullptr, nullptr),
                                   keel_model_get_info(nullptr, &model_info),
                                   keel_model_get_info(model, nullptr),
                                   keel_model_free(nullptr),
                                   keel_tokenize(nullptr, "x", 1, 0, nullptr, 0, &count),
                                   keel_tokenize(model, nullptr, 1, 0, nullptr, 0, &count),
                                   keel_tokenize_chat(nullptr, nullptr, 0, nullptr, nullptr, 0, &count),
                                   keel_detokenize(nullptr, &token, 1, 0, nullptr, 0, &count),
                                   keel_context_create(nullptr, nullptr, &context),
                                   keel_context_decode(nullptr, nullptr, 0, nullptr, nullptr, nullptr),
                                   keel_context_get_size(nullptr, 0, nullptr, nullptr),
                                   keel_context_truncate(nullptr, 0, 0),
                                   keel_context_free(nullptr),
                                   keel_model_get_sampling(nullptr, &sampling),
                                   keel_sampler_create(&sampling, nullptr),
                                   keel_sampler_sample(nullptr, &value, 1, &token),
                                   keel_sampler_free(nullptr),
                                   keel_generator_create(nullptr, nullptr, &generator),
                                   keel_generator_add(nullptr, &request, nullptr),
                                   keel_generator_cancel(nullptr, 1),
                                   keel_generator_step(nullptr, nullptr, nullptr, nullptr, &count),
                                   keel_generator_free(nullptr),
                                   keel_embedder_create(model, nullptr, nullptr),
                                   keel_embedder_get_size(nullptr, nullptr, nullptr),
                                   keel_embed(nullptr, nullptr, 0, nullptr, &value, 1),
                                   keel_rerank(nullptr, {}, nullptr, 0, nullptr, &value),
                                   keel_embedder_free(nullptr)}) {
    EXPECT_EQ(status, KEEL_INVALID_ARGUMENT) << "call " << call;
    ++call;
  }
}

TEST_F(CApi, AFailureClearsTheHandleAndHasAMessageForItsThread) {
  keel_model* other = model;
  EXPECT_EQ(keel_model_open((folder / "absent.gguf").c_str(), nullptr, &other), KEEL_NOT_FOUND);
  EXPECT_EQ(other, nullptr);
  std::thread([] { keel_model_free(nullptr); }).join();
  EXPECT_NE(std::string(keel_last_error()).find("absent.gguf"), std::string::npos);
  const keel_model_options without_size{};
  EXPECT_EQ(keel_model_open(path.c_str(), &without_size, &other), KEEL_INVALID_ARGUMENT);
}

TEST_F(CApi, AnArrayOutlivesItsDeviceAndMovesToAnother) {
  keel_device* first = nullptr;
  keel_device* second = nullptr;
  expect_ok(keel_device_open("hostile", &first));
  expect_ok(keel_device_open("cpu:memory=1M", &second));
  const std::array<float, 6> values = {1, 2, 3, 4, 5, 6};
  const std::array<int64_t, 3> shape = {2, 3, 1 << 20};
  keel_array* array = nullptr;
  keel_array* copy = nullptr;
  EXPECT_EQ(keel_array_create(second, KEEL_F32, shape.data(), 3, &array), KEEL_OUT_OF_MEMORY);
  expect_ok(keel_array_create(first, KEEL_F32, shape.data(), 2, &array));
  expect_ok(keel_device_free(first));
  expect_ok(keel_array_write(array, values.data(), sizeof values));
  expect_ok(keel_array_copy(array, second, &copy));
  std::array<float, 6> back{};
  EXPECT_NE(keel_array_read(copy, back.data(), 4), KEEL_OK);
  expect_ok(keel_array_read(copy, back.data(), sizeof back));
  EXPECT_EQ(back, values);
  for (const keel_status status : {keel_device_free(second), keel_array_free(array), keel_array_free(copy)})
    expect_ok(status);
}

TEST_F(CApi, TokenizersCountBeforeTheyWrite) {
  std::array<keel_token, 3> tokens{};
  size_t count = 0;
  EXPECT_EQ(keel_tokenize(model, "1<|eos|>", 8, KEEL_PARSE_SPECIAL, tokens.data(), 1, &count),
            KEEL_OUT_OF_RANGE);
  EXPECT_EQ(count, 2U);
  expect_ok(keel_tokenize(model, "1<|eos|>", 8, KEEL_PARSE_SPECIAL, tokens.data(), 3, &count));
  EXPECT_EQ(tokens, (std::array<keel_token, 3>{'1', 299, 0}));
  std::array<char, 9> text{};
  expect_ok(keel_detokenize(model, tokens.data(), 2, KEEL_PARSE_SPECIAL, text.data(), text.size(), &count));
  EXPECT_STREQ(text.data(), "1<|eos|>");
}

TEST_F(CApi, CancelsInTheMiddleOfALoadAndOfAPrompt) {
  int reports = 3;
  keel_context_options options{.size = sizeof options, .pass_tokens = 4, .progress = {count_down, &reports}};
  keel_context* context = nullptr;
  EXPECT_EQ(keel_context_create(model, &options, &context), KEEL_CANCELLED);
  reports = 1 << 30;
  expect_ok(keel_context_create(model, &options, &context));
  const std::vector<keel_batch_item> batch(40, {.token = 7, .wants_logits = true});
  reports = 3;
  EXPECT_EQ(keel_context_decode(context, batch.data(), 40, nullptr, nullptr, &options.progress),
            KEEL_CANCELLED);
  const auto throws = [](void*, size_t, const float*, size_t) -> bool {
    throw std::runtime_error("the caller's");
  };
  EXPECT_EQ(keel_context_decode(context, batch.data(), 40, throws, nullptr, nullptr), KEEL_INTERNAL);
  expect_ok(keel_context_decode(context, batch.data(), 40, nullptr, nullptr, nullptr));
  int32_t size = 0;
  expect_ok(keel_context_get_size(context, 0, &size, nullptr));
  EXPECT_EQ(size, 40);
  expect_ok(keel_context_free(context));
}

TEST_F(CApi, AGeneratorAgreesWithABatchAndASampler) {
  const keel_sampling sampling = greedy();
  const keel_context_options options{.size = sizeof options, .sequences = 2};
  const std::array<keel_batch_item, 2> batch = {{{11, 0, true}, {22, 1, true}}};
  struct Drawn {
    keel_sampler* sampler = nullptr;
    std::map<uint64_t, keel_token> by_hand;
    std::map<uint64_t, keel_token> generated;
  } drawn;
  keel_context* context = nullptr;
  expect_ok(keel_context_create(model, &options, &context));
  expect_ok(keel_sampler_create(&sampling, &drawn.sampler));
  const auto draw = [](void* user, size_t item, const float* logits, size_t count) {
    auto& into = *static_cast<Drawn*>(user);
    return keel_sampler_sample(into.sampler, logits, count, &into.by_hand[item + 1]) == KEEL_OK;
  };
  expect_ok(keel_context_decode(context, batch.data(), 2, draw, &drawn, nullptr));

  keel_generator* generator = nullptr;
  expect_ok(keel_generator_create(model, &options, &generator));
  for (const keel_batch_item& item : batch) {
    const keel_request request{sizeof request, &item.token, 1, 1, false, &sampling};
    expect_ok(keel_generator_add(generator, &request, nullptr));
  }
  const auto take = [](void* user, const keel_generated* made) {
    static_cast<Drawn*>(user)->generated[made->request] = made->token;
  };
  for (size_t pending = 2; pending > 0;)
    expect_ok(keel_generator_step(generator, take, &drawn, nullptr, &pending));
  EXPECT_EQ(drawn.by_hand.size(), 2U);
  EXPECT_EQ(drawn.generated, drawn.by_hand);
  for (const keel_status status :
       {keel_context_free(context), keel_sampler_free(drawn.sampler), keel_generator_free(generator)})
    expect_ok(status);
}

TEST_F(CApi, AGeneratorTakesItsDrafters) {
  keel_context_options options{.size = sizeof options, .speculation = "guess"};
  keel_generator* generator = nullptr;
  EXPECT_NE(keel_generator_create(model, &options, &generator), KEEL_OK);
  EXPECT_TRUE(std::string_view(keel_last_error()).starts_with("'guess' is not a drafter"))
      << keel_last_error();
  options.speculation = "grammar";
  expect_ok(keel_generator_create(model, &options, &generator));
  const keel_token token = 5;
  const keel_request request{sizeof request,
                             &token,
                             1,
                             -1,
                             false,
                             nullptr,
                             nullptr,
                             0,
                             R"({"const": "ABCDEFGHIJKLMNOPQRSTUVWXYZABCDEFGHIJKLMNOPQRSTUVWXYZ"})"};
  expect_ok(keel_generator_add(generator, &request, nullptr));
  keel_generated last{};
  const auto take = [](void* user, const keel_generated* made) {
    *static_cast<keel_generated*>(user) = *made;
  };
  for (size_t pending = 1; pending > 0;)
    expect_ok(keel_generator_step(generator, take, &last, nullptr, &pending));
  EXPECT_GT(last.accepted_count, 0);
  EXPECT_GE(last.drafted_count, last.accepted_count);
  expect_ok(keel_generator_free(generator));
}

TEST_F(CApi, ARequestThatIsCancelledDuringAStepHasNoMoreNews) {
  const keel_context_options options{.size = sizeof options, .sequences = 2};
  std::pair<keel_generator*, int> state;
  expect_ok(keel_generator_create(model, &options, &state.first));
  const keel_token token = 5;
  const keel_request request{sizeof request, &token, 1, -1};
  for (int i = 0; i < 2; ++i) expect_ok(keel_generator_add(state.first, &request, nullptr));
  const auto take = [](void* user, const keel_generated* made) {
    auto& [generator, calls] = *static_cast<decltype(state)*>(user);
    ++calls;
    keel_generator_cancel(generator, 3 - made->request);
  };
  expect_ok(keel_generator_step(state.first, take, &state, nullptr, nullptr));
  EXPECT_EQ(state.second, 1);
  expect_ok(keel_generator_free(state.first));
}

TEST_F(CApi, PromptsOnDiskAreSharedOnlyWithinASalt) {
  const std::string prompts = folder / "prompts";
  const keel_context_options options{.size = sizeof options, .cache_folder = prompts.c_str()};
  const std::vector<keel_token> prompt(100, 5);
  const auto entries_after = [&](const char* salt) {
    keel_generator* generator = nullptr;
    keel_request request{sizeof request, prompt.data(), prompt.size(), 1};
    request.cache_salt = salt;
    expect_ok(keel_generator_create(model, &options, &generator));
    expect_ok(keel_generator_add(generator, &request, nullptr));
    for (size_t pending = 1; pending > 0;)
      expect_ok(keel_generator_step(
          generator, [](void*, const keel_generated*) {}, nullptr, nullptr, &pending));
    expect_ok(keel_generator_free(generator));
    return std::distance(std::filesystem::directory_iterator(prompts + "/v1"), {});
  };
  const auto first = entries_after("a");
  EXPECT_EQ(entries_after("a"), first);
  EXPECT_EQ(entries_after("b"), first + 1);
}

TEST_F(CApi, AChatGivesCallsInParts) {
  const keel_message message{sizeof message, "user", "Hi"};
  const keel_tool tool{sizeof tool, "f", nullptr,
                       R"({"properties": {"a": {"const": 1}}, "required": ["a"]})"};
  const keel_chat_options options{sizeof options, "{{ messages[0].content }}"};
  const keel_chat chat{sizeof chat, &message, 1, &options, &tool, 1, true};
  const keel_sampling sampling = greedy();
  const keel_request request{
      .size = sizeof request, .max_tokens = 1500, .sampling = &sampling, .chat = &chat};
  const keel_context_options sizes{.size = sizeof sizes, .length = 2048};
  keel_generator* generator = nullptr;
  expect_ok(keel_generator_create(model, &sizes, &generator));
  expect_ok(keel_generator_add(generator, &request, nullptr));
  const auto take = [](void* user, const keel_generated* made) {
    for (const keel_call_delta* delta : std::span(made->calls, made->call_count))
      static_cast<std::string*>(user)
          ->append(delta->name)
          .append(delta->arguments)
          .append(delta->is_complete ? ";" : "");
  };
  std::string written;
  for (size_t pending = 1; pending > 0;)
    expect_ok(keel_generator_step(generator, take, &written, nullptr, &pending));
  std::erase_if(written, [](unsigned char byte) { return std::isspace(byte) != 0; });
  EXPECT_TRUE(written.starts_with(R"(f{"a":1};)")) << written;
  expect_ok(keel_generator_free(generator));
}

TEST_F(CApi, AnEmbedderWritesAUnitVectorForEachText) {
  keel_embedder* embedder = nullptr;
  EXPECT_EQ(keel_embedder_create(model, nullptr, &embedder), KEEL_UNSUPPORTED);
  const keel_embedder_options pooled{.size = sizeof pooled, .length = 8, .pooling = KEEL_POOLING_LAST};
  expect_ok(keel_embedder_create(model, &pooled, &embedder));
  int32_t length = 0;
  expect_ok(keel_embedder_get_size(embedder, nullptr, &length));
  EXPECT_EQ(length, 8);

  const std::array<keel_text, 3> texts = {{{"12345678", 8}, {"21", 2}, {"123456789", 9}}};
  std::array<std::array<float, 2>, 3> vectors{};
  keel_embed_options options{.size = sizeof options, .dimensions = 2};
  const auto embed = [&](std::size_t capacity) {
    return keel_embed(embedder, texts.data(), texts.size(), &options, vectors[0].data(), capacity);
  };
  EXPECT_EQ(embed(6), KEEL_OUT_OF_RANGE);
  options.truncate = true;
  EXPECT_NE(embed(5), KEEL_OK);
  expect_ok(embed(6));
  EXPECT_EQ(vectors[0], vectors[2]);
  EXPECT_NE(vectors[0], vectors[1]);
  EXPECT_NEAR(std::hypot(vectors[1][0], vectors[1][1]), 1, 1e-6);
  EXPECT_EQ(keel_rerank(embedder, texts[1], texts.data(), 1, nullptr, vectors[0].data()), KEEL_UNSUPPORTED);
  expect_ok(keel_embedder_free(embedder));
}

TEST_F(CApi, TakesTheMessagesOfALaterVersion) {
  struct Later {
    keel_message known;
    const char* added;
  };
  std::array<Later, 2> messages = {{{{sizeof(Later), "user", "1"}}, {{sizeof(Later), "user", "2"}}}};
  const keel_chat_options options{sizeof options, "{{ messages[1].content }}"};
  keel_token token = 0;
  size_t count = 0;
  expect_ok(keel_tokenize_chat(model, &messages[0].known, 2, &options, &token, 1, &count));
  EXPECT_EQ(token, '2');
  messages[1].added = "";
  EXPECT_EQ(keel_tokenize_chat(model, &messages[0].known, 2, &options, &token, 1, &count), KEEL_UNSUPPORTED);
}

TEST_F(CApi, LogsGoToTheCallback) {
  std::string log;
  expect_ok(keel_set_log_callback(
      [](void* user, int32_t, const char* message) { *static_cast<std::string*>(user) += message; }, &log));
  const keel_context_options options{.size = sizeof options, .length = 1000};
  keel_context* context = nullptr;
  EXPECT_EQ(keel_context_create(model, &options, &context), KEEL_OK);
  expect_ok(keel_set_log_callback(nullptr, nullptr));
  expect_ok(keel_context_free(context));
  EXPECT_NE(log.find("256"), std::string::npos) << log;
}

}  // namespace
}  // namespace keel::test
