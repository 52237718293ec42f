// Models and their tokenizers.

#include "base/strings.h"
#include "capi/calls.h"
#include "capi/chats.h"
#include "capi/model_handle.h"
#include "keel/backends/remote.h"
#include "keel/engine/chat.h"
#include "keel/engine/fetch.h"

using namespace keel;
using namespace keel::capi;

namespace {

std::string_view or_empty(const char* text) { return text != nullptr ? text : ""; }

Result<ModelOptions> model_options_of(const keel_model_options& given) {
  constexpr SplitMode kModes[] = {SplitMode::kLayer, SplitMode::kNone, SplitMode::kTensor};
  if (given.split < 0 || given.split >= std::ssize(kModes))
    return error(kInvalid, "there is no split mode {}", given.split);
  KEEL_ASSIGN(const auto shares, span_of(given.shares, given.share_count, "shares"));
  ModelOptions options{.threads = given.threads,
                       .split = kModes[given.split],
                       .shares = {shares.begin(), shares.end()},
                       .deterministic = given.deterministic};
  KEEL_ASSIGN(const auto adapters, span_of(given.adapters, given.adapter_count, "adapters"));
  for (const keel_adapter& adapter : adapters) {
    KEEL_TRY(need(adapter.path, "an adapter's path"));
    options.adapters.push_back({adapter.path, adapter.scale});
  }
  const std::vector<std::string_view> addresses = list_items(or_empty(given.workers));
  const std::vector<std::string> workers(addresses.begin(), addresses.end());
  KEEL_ASSIGN(const auto named, DeviceSpec::parse_list(or_empty(given.devices)));
  KEEL_ASSIGN(const auto remote, list_remote_devices(workers, {std::string(or_empty(given.secret))}));
  KEEL_ASSIGN(options.devices, resolve_devices(named, remote));
  return options;
}

Result<Model> open_named(const char* name, const keel_model_options* options, bool on_hub) {
  KEEL_TRY(need(name, "the model's name"));
  KEEL_ASSIGN(const keel_model_options given, read_struct(options));
  KEEL_ASSIGN(const ModelOptions settled, model_options_of(given));
  KEEL_ASSIGN(const std::string path,
              on_hub ? fetch_model(name, progress_of(&given.progress)) : std::string(name));
  return Model::open(path, settled);
}

template <class T>
Status hand_over(std::span<const T> result, T* buffer, std::size_t capacity, std::size_t* count) {
  KEEL_TRY(need(count, "count"));
  *count = result.size();
  if (buffer == nullptr) return {};
  if (result.size() > capacity)
    return error(StatusCode::kOutOfRange, "the result has a size of {}, and the buffer holds {}",
                 result.size(), capacity);
  std::ranges::copy(result, buffer);
  return {};
}

Status check_flags(std::uint32_t flags) {
  return flags <= (KEEL_ADD_SPECIAL | KEEL_PARSE_SPECIAL)
             ? Status()
             : error(kInvalid, "the flags {} are unknown", flags);
}

}  // namespace

keel_status keel_model_open(const char* path, const keel_model_options* options, keel_model** model) {
  return create(model, [&] { return open_named(path, options, false); });
}

keel_status keel_model_fetch(const char* name, const keel_model_options* options, keel_model** model) {
  return create(model, [&] { return open_named(name, options, true); });
}

keel_status keel_model_get_info(const keel_model* model, keel_model_info* info) {
  return call([&] {
    KEEL_TRY(need(model, "the model"));
    const ModelInfo& own = model->model.info();
    return write_struct(info, {0, own.architecture.c_str(), own.file_type.c_str(), own.parameter_count,
                               own.vocab_size, own.context_length, own.end_tokens.data(),
                               own.end_tokens.size(), static_cast<int32_t>(own.task)});
  });
}

keel_status keel_model_free(keel_model* model) { return destroy(model, "the model"); }

keel_status keel_tokenize(const keel_model* model, const char* text, size_t bytes, uint32_t flags,
                          keel_token* tokens, size_t capacity, size_t* count) {
  return call([&] {
    KEEL_TRY(need(model, "the model"));
    KEEL_TRY(check_flags(flags));
    KEEL_ASSIGN(const auto letters, span_of(text, bytes, "the text"));
    KEEL_ASSIGN(const std::vector<Token> result,
                model->model.tokenize({letters.data(), letters.size()},
                                      {(flags & KEEL_ADD_SPECIAL) != 0, (flags & KEEL_PARSE_SPECIAL) != 0}));
    return hand_over<Token>(result, tokens, capacity, count);
  });
}

keel_status keel_tokenize_chat(const keel_model* model, const keel_message* messages, size_t message_count,
                               const keel_chat_options* options, keel_token* tokens, size_t capacity,
                               size_t* count) {
  return call([&] {
    KEEL_TRY(need(model, "the model"));
    KEEL_ASSIGN(const std::vector<ChatMessage> conversation, messages_of(messages, message_count));
    KEEL_ASSIGN(const ChatOptions settled, chat_options_of(options));
    KEEL_ASSIGN(const std::vector<Token> result, tokenize_chat(model->model, conversation, settled));
    return hand_over<Token>(result, tokens, capacity, count);
  });
}

keel_status keel_detokenize(const keel_model* model, const keel_token* tokens, size_t token_count,
                            uint32_t flags, char* text, size_t capacity, size_t* count) {
  return call([&] {
    KEEL_TRY(need(model, "the model"));
    KEEL_TRY(check_flags(flags));
    KEEL_ASSIGN(const auto given, span_of(tokens, token_count, "tokens"));
    KEEL_ASSIGN(const std::string result, model->model.detokenize(given, (flags & KEEL_PARSE_SPECIAL) != 0));
    return hand_over<char>({result.c_str(), result.size() + 1}, text, capacity, count);
  });
}
