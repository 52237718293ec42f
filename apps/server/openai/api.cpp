#include "server/openai/api.h"

#include <ctime>

#include "base/errors.h"
#include "base/json_value.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "server/metrics.h"
#include "server/openai/completion.h"

namespace keel::server {
namespace {

constexpr std::size_t kMostValues = std::size_t{1} << 20;
/// How often the server checks that a waiting client is still connected.
constexpr std::chrono::milliseconds kPollInterval{50};
/// A stream that is silent for long gets a comment, lest a proxy take it for dead.
constexpr int kPollsPerComment = 200;
constexpr std::size_t kLargeBody = std::size_t{1} << 20;
constexpr int kClientHasLeft = 499;

JsonValue error_object(int status, std::string_view message, std::string_view param = {},
                       std::string_view code = {}) {
  const auto or_null = [](std::string_view text) { return text.empty() ? JsonValue() : JsonValue(text); };
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return {{"message", message}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}};
}

Reply json_reply(int status, const JsonValue& body) {
  Reply reply{status, to_json_text(body)};
  if (status == 429 || status == 503) reply.headers.emplace_back("Retry-After", "1");
  if (status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  return reply;
}

Reply error_reply(int status, std::string_view message, std::string_view param = {},
                  std::string_view code = {}) {
  return json_reply(status, {{"error", error_object(status, message, param, code)}});
}

Reply request_error(const Status& failure, std::string_view param = {}) {
  if (failure.code() == StatusCode::kOutOfMemory) return error_reply(503, failure.message());
  if (failure.cause() == Cause::kNoChatTemplate)
    return error_reply(400, failure.with_remedy(" (start the server with --chat-template-file)").message(),
                       param);
  return error_reply(400, failure.message(), param,
                     failure.cause() == Cause::kPromptTooLong     ? "context_length_exceeded"
                     : failure.code() == StatusCode::kUnsupported ? "unsupported_parameter"
                                                                  : "");
}

Reply generation_error(const Status& failure) {
  switch (failure.code()) {
    case StatusCode::kInvalidArgument:
    case StatusCode::kOutOfRange:
    case StatusCode::kUnsupported: return error_reply(400, failure.message());
    case StatusCode::kOutOfMemory:
    case StatusCode::kUnavailable: return error_reply(503, failure.message());
    case StatusCode::kCancelled: return error_reply(kClientHasLeft, failure.message());
    default: return error_reply(500, failure.message());
  }
}

/// Clients differ in whether their base URL has the /v1.
std::string_view endpoint_of(const RequestHead& head) {
  return std::string_view(head.path).substr(head.path.starts_with("/v1/") ? 3 : 0);
}

/// Feeds the outputs to `completion` until it is finished. After each poll it calls `on_poll`, which cancels
/// the request by returning false.
Status await_completion(Dispatcher::Handle& handle, Completion& completion, const HasLeft& has_left,
                        const std::function<bool()>& on_poll) {
  while (!completion.is_finished()) {
    KEEL_ASSIGN(const std::vector<Generated> outputs, handle.wait(kPollInterval));
    for (const Generated& generated : outputs) completion.add(generated);
    if (!on_poll() || (!completion.is_finished() && has_left()))
      return {StatusCode::kCancelled, "the client has left"};
  }
  log_message(LogLevel::kInfo, completion.summary());
  return {};
}

bool stream(Dispatcher::Handle& handle, Completion& completion, const HasLeft& has_left, const Send& send) {
  int silent_polls = 0;
  const Status outcome = guarded([&] {
    return await_completion(handle, completion, has_left, [&] {
      const std::string events = completion.take_events();
      silent_polls = events.empty() ? silent_polls + 1 : 0;
      return send(events.empty() && silent_polls % kPollsPerComment == 0 ? ":\n\n" : events);
    });
  });
  if (outcome.code() == StatusCode::kCancelled) return false;
  return outcome.ok() || send("data: " + generation_error(outcome).body + "\n\n");
}

}  // namespace

Api::Api(ServedModel served, Access access, Dispatcher& dispatcher, Log log_prompt)
    : served_(std::move(served)),
      access_(std::move(access)),
      dispatcher_(dispatcher),
      log_prompt_(std::move(log_prompt)),
      started_(std::time(nullptr)) {}

std::optional<Reply> Api::start(const RequestHead& head) {
  std::optional<Reply> reply = route(head);
  return reply ? std::optional(finished(head, *std::move(reply))) : std::nullopt;
}

Reply Api::answer(const RequestHead& head, std::string body, HasLeft has_left) {
  if (log_prompt_) log_prompt_(json_string(body));
  return finished(head, complete(head, std::move(body), std::move(has_left)));
}

Reply Api::refuse(const RequestHead& head, int status, std::string_view why) {
  return finished(head, error_reply(status, why));
}

Reply Api::finished(const RequestHead& head, Reply reply) {
  access_.add_cors_headers(head, reply);
  log_message(reply.status >= 400 && head.method == "POST" ? LogLevel::kInfo : LogLevel::kDebug,
              fmt::format("{} {}: {}", head.method, printable(head.path), reply.status));
  const std::lock_guard lock(mutex_);
  ++replies_[reply.status];
  return reply;
}

std::optional<Reply> Api::route(const RequestHead& head) {
  if (const std::string objection = access_.objection(head); !objection.empty())
    return error_reply(403, objection);
  if (head.method == "OPTIONS") return Reply{204};
  const std::string_view endpoint = endpoint_of(head);
  const bool has_key = access_.find_key(head).has_value();
  if (!has_key && endpoint != "/health")
    return error_reply(401, "the API key is missing or wrong", {}, "invalid_api_key");

  const bool is_posted = endpoint == "/chat/completions" || endpoint == "/completions";
  const bool is_model = endpoint.starts_with("/models/");
  if (!is_posted && !is_model && endpoint != "/models" && endpoint != "/health" && endpoint != "/metrics") {
    return error_reply(
        404,
        fmt::format("there is no {}. Keel serves /v1/chat/completions, /v1/completions, /v1/models, "
                    "/health and /metrics.",
                    printable(head.path)),
        {}, "unknown_url");
  }
  if (is_posted ? head.method != "POST" : head.method != "GET" && head.method != "HEAD") {
    Reply reply = error_reply(405, fmt::format("{} does not take {}", printable(head.path), head.method));
    reply.headers.emplace_back("Allow", is_posted ? "POST" : "GET, HEAD");
    return reply;
  }
  if (is_posted) return std::nullopt;
  if (endpoint == "/health") return health(has_key);
  return endpoint == "/metrics" ? metrics()
                                : models(is_model ? endpoint.substr(endpoint.find('/', 1) + 1) : "");
}

Reply Api::health(bool tells_why) const {
  Activity now = dispatcher_.activity();
  if (now.fault.ok()) now.fault = now.damage;
  if (now.fault.ok() && now.recovery.empty()) return json_reply(200, {{"status", "ok"}});
  const std::string why =
      now.fault.ok() ? "a worker or a device was lost: " + now.recovery : std::string(now.fault.message());
  return json_reply(503,
                    {{"status", now.fault.ok() ? "recovering" : "unavailable"},
                     {"error", error_object(503, tells_why ? why : "the API key is needed to see why")}});
}

Reply Api::models(std::string_view name) const {
  if (!name.empty() && name != served_.name)
    return error_reply(404, fmt::format("there is no model '{}'", printable(name)), "model",
                       "model_not_found");
  const JsonValue model = {{"id", served_.name},
                           {"object", "model"},
                           {"created", started_},
                           {"owned_by", "keel"},
                           {"max_model_len", dispatcher_.activity().generator.length}};
  if (!name.empty()) return json_reply(200, model);
  return json_reply(200, {{"object", "list"}, {"data", JsonValue::array({model})}});
}

Reply Api::metrics() {
  const std::lock_guard lock(mutex_);
  return {200, write_metrics(dispatcher_.activity(), replies_), "text/plain; version=0.0.4; charset=utf-8"};
}

std::optional<Call> Api::admit(const RequestHead& head, std::string_view body, const HasLeft& has_left,
                               Dispatcher::Handle& handle, Reply& refusal) const {
  const bool is_chat = endpoint_of(head) == "/chat/completions";
  const auto refuse_with = [&](Reply reply) {
    refusal = std::move(reply);
    return std::nullopt;
  };
  const auto no_place = [&](const Status& why) {
    return refuse_with(why.code() == StatusCode::kOutOfRange
                           ? error_reply(429, why.message(), {}, "queue_full")
                           : generation_error(why));
  };
  // A place comes first, so that the queue's size also bounds the work and the memory of parsing.
  if (const Status placed = handle.reserve(); !placed.ok()) return no_place(placed);
  std::unique_lock turn(large_bodies_, std::defer_lock);
  if (body.size() > kLargeBody) turn.lock();
  if (turn && has_left()) return refuse_with(error_reply(kClientHasLeft, "the client has left"));
  const Result<Json> json = Json::parse_message(body, "the body", kMostValues);
  if (!json.ok()) return refuse_with(request_error(json.status()));
  if (!json->is_object()) return refuse_with(error_reply(400, "the body must be a JSON object"));
  Fields fields(*json);
  Result<Call> call = read_call(served_, fields, is_chat);
  if (!call.ok()) return refuse_with(request_error(call.status(), fields.current()));

  if (const std::size_t most = std::max<std::size_t>(dispatcher_.capacity(), kMostChoices);
      call->choices() > most) {
    return refuse_with(error_reply(
        400, fmt::format("the request is for {} choices, and the most is {}", call->choices(), most), "n"));
  }

  // Each API key has cached prompts of its own, whatever salt the client has chosen. The disk tier outlasts
  // the order of the keys, so the salt holds the key itself.
  const std::string_view key =
      access_.keys.empty() ? "" : std::string_view(access_.keys[access_.find_key(head).value_or(0)]);
  call->request.cache_salt.insert(0, fmt::format("{}:{}", key.size(), key));
  const Status submitted = handle.submit(call->requests(), call->streams);
  if (submitted.code() == StatusCode::kUnavailable) return no_place(submitted);
  if (submitted.ok()) return *std::move(call);
  const bool is_too_long = submitted.cause() == Cause::kPromptTooLong;
  return refuse_with(request_error(submitted, !is_too_long ? "" : is_chat ? "messages" : "prompt"));
}

Reply Api::complete(const RequestHead& head, std::string body, HasLeft has_left) {
  const auto handle = std::make_shared<Dispatcher::Handle>(dispatcher_);
  Reply reply;
  std::optional<Call> call = admit(head, body, has_left, *handle, reply);
  if (!call) return reply;
  std::string().swap(body);
  const bool streams = call->streams;
  const auto completion = std::make_shared<Completion>(served_, *std::move(call));
  if (!streams) {
    const Status outcome = await_completion(*handle, *completion, has_left, [] { return true; });
    return outcome.ok() ? Reply{200, completion->whole()} : generation_error(outcome);
  }
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .stream = [handle, completion, has_left = std::move(has_left)](const Send& send) {
            return stream(*handle, *completion, has_left, send);
          }};
}

}  // namespace keel::server
