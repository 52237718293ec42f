#include "server/api.h"

#include <algorithm>
#include <ctime>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "server/errors.h"
#include "server/metrics.h"

namespace keel::server {
namespace {

constexpr std::size_t kMostValues = std::size_t{1} << 20;
/// How often the server checks that a waiting client is still connected.
constexpr std::chrono::milliseconds kPollInterval{50};
/// A stream that is silent for long gets a ping, lest a proxy or a client take it for dead.
constexpr int kPollsPerPing = 200;
constexpr std::size_t kLargeBody = std::size_t{1} << 20;

struct Route {
  std::string_view path;
  Endpoint read;
  std::string_view prompt_name;  ///< The field to blame for a prompt that is too long.
};
constexpr Route kPosted[] = {{"/chat/completions", read_chat_completion, "messages"},
                             {"/completions", read_completion, "prompt"},
                             {"/responses", read_response, "input"},
                             {"/responses/input_tokens", count_response_tokens},
                             {"/messages", read_message, "messages"},
                             {"/messages/count_tokens", count_message_tokens},
                             {"/completion", read_plain_completion, "prompt"},
                             {"/infill", read_infill, "input_prefix"},
                             {"/tokenize", tokenize},
                             {"/detokenize", detokenize},
                             {"/apply-template", apply_template}};
constexpr std::string_view kLookedUp[] = {"/health", "/lora-adapters", "/metrics", "/models", "/props"};
constexpr std::string_view kModelPath = "/models/";
constexpr std::string_view kResponsePath = "/responses/";

/// Clients differ in whether their base URL has the /v1.
std::string_view endpoint_of(const RequestHead& head) {
  return std::string_view(head.path).substr(head.path.starts_with("/v1/") ? 3 : 0);
}

const Route* posted_route(const RequestHead& head) {
  const Route* route = std::ranges::find(kPosted, endpoint_of(head), &Route::path);
  return route != std::end(kPosted) ? route : nullptr;
}

bool is_anthropic(const RequestHead& head) {
  return endpoint_of(head).starts_with("/messages") || !head.header("anthropic-version").empty();
}

Reply json_reply(int status, const JsonValue& body) {
  Reply reply{status, to_json_text(body)};
  if (status == 429 || status == 503) reply.headers.emplace_back("Retry-After", "1");
  if (status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  return reply;
}

Reply error_reply(const RequestHead& head, const ApiError& error) {
  return json_reply(error.status, is_anthropic(head) ? error.for_anthropic() : error.for_openai());
}

/// Feeds the outputs to the writer until it is finished. After each poll it calls `on_poll`, which cancels
/// the request by returning false.
Status await_answer(Dispatcher::Handle& handle, Writer& writer, const HasLeft& has_left,
                    const std::function<bool()>& on_poll) {
  while (!writer.is_finished()) {
    KEEL_ASSIGN(const std::vector<Generated> outputs, handle.wait(kPollInterval));
    for (const Generated& generated : outputs) writer.add(generated);
    if (!on_poll() || (!writer.is_finished() && has_left()))
      return {StatusCode::kCancelled, "the client has left"};
  }
  log_message(LogLevel::kInfo, writer.summary());
  return {};
}

bool stream(Dispatcher::Handle& handle, Writer& writer, const HasLeft& has_left, const Send& send) {
  int silent_polls = 0;
  const Status outcome = guarded([&] {
    return await_answer(handle, writer, has_left, [&] {
      const std::string events = writer.take_events();
      silent_polls = events.empty() ? silent_polls + 1 : 0;
      if (events.empty() && silent_polls % kPollsPerPing == 0) return send(writer.ping());
      return send(events);
    });
  });
  if (outcome.code() == StatusCode::kCancelled) return false;
  if (outcome.ok()) return true;
  writer.fail(ApiError::of_generation(outcome));
  return send(writer.Writer::take_events());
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
  return finished(head, error_reply(head, {status, std::string(why)}));
}

Reply Api::finished(const RequestHead& head, Reply reply) {
  access_.add_cors_headers(head, reply);
  log_message(reply.status >= 400 && head.method == "POST" ? LogLevel::kInfo : LogLevel::kDebug,
              fmt::format("{} {}: {}", head.method, printable(head.path), reply.status));
  const std::lock_guard lock(mutex_);
  ++replies_[reply.status];
  return reply;
}

std::string_view Api::key_of(const RequestHead& head) const {
  return access_.keys.empty() ? "" : std::string_view(access_.keys[access_.find_key(head).value_or(0)]);
}

std::optional<Reply> Api::route(const RequestHead& head) {
  if (const std::string objection = access_.objection(head); !objection.empty())
    return error_reply(head, {403, objection});
  if (head.method == "OPTIONS") return Reply{204};
  const std::string_view endpoint = endpoint_of(head);
  const bool has_key = access_.find_key(head).has_value();
  if (!has_key && endpoint != "/health")
    return error_reply(head, {401, "the API key is missing or wrong", {}, "invalid_api_key"});

  const bool is_posted = posted_route(head) != nullptr;
  const bool is_stored = !is_posted && endpoint.starts_with(kResponsePath);
  if (!is_posted && !is_stored && !endpoint.starts_with(kModelPath) &&
      std::ranges::count(kLookedUp, endpoint) == 0) {
    return error_reply(
        head,
        {404,
         fmt::format(
             "there is no {}. Among Keel's paths are /v1/chat/completions, /v1/completions, /v1/responses, "
             "/v1/messages, /v1/models and /health.",
             printable(head.path)),
         {},
         "unknown_url"});
  }
  const std::string_view allowed = is_posted ? "POST" : is_stored ? "GET, HEAD, DELETE" : "GET, HEAD";
  if (std::ranges::count(list_items(allowed), head.method) == 0) {
    Reply reply =
        error_reply(head, {405, fmt::format("{} does not take {}", printable(head.path), head.method)});
    reply.headers.emplace_back("Allow", allowed);
    return reply;
  }
  return is_posted ? std::nullopt : std::optional(look_up(head, has_key));
}

Reply Api::look_up(const RequestHead& head, bool has_key) {
  const std::string_view endpoint = endpoint_of(head);
  if (endpoint == "/health") return health(has_key);
  if (endpoint == "/metrics") return metrics();
  if (endpoint == "/lora-adapters") return json_reply(200, list_adapters(served_));
  if (endpoint == "/props") return json_reply(200, properties(served_, dispatcher_.activity()));
  if (endpoint.starts_with(kResponsePath))
    return stored_response(head, endpoint.substr(kResponsePath.size()));
  return models(head, endpoint.substr(std::min(endpoint.size(), kModelPath.size())));
}

Reply Api::health(bool tells_why) const {
  Activity now = dispatcher_.activity();
  if (now.fault.ok()) now.fault = now.damage;
  if (now.fault.ok() && now.recovery.empty()) return json_reply(200, {{"status", "ok"}});
  const std::string why =
      now.fault.ok() ? "a worker or a device was lost: " + now.recovery : std::string(now.fault.message());
  JsonValue body = ApiError{503, tells_why ? why : "the API key is needed to see why"}.for_openai();
  body["status"] = now.fault.ok() ? "recovering" : "unavailable";
  return json_reply(503, body);
}

Reply Api::models(const RequestHead& head, std::string_view name) const {
  if (!name.empty() && percent_decoded(name) != served_.name)
    return error_reply(
        head, {404, fmt::format("there is no model '{}'", printable(name)), "model", "model_not_found"});
  JsonValue model = {{"id", served_.name},
                     {"object", "model"},
                     {"created", started_},
                     {"owned_by", "keel"},
                     {"max_model_len", dispatcher_.activity().generator.length}};
  if (is_anthropic(head)) {
    model["type"] = "model";
    model["display_name"] = served_.name;
    model["created_at"] = "1970-01-01T00:00:00Z";  // That API's value for an unknown date of release.
  }
  if (!name.empty()) return json_reply(200, model);
  return json_reply(200, {{"object", "list"}, {"data", JsonValue::array({model})}, {"has_more", false}});
}

Reply Api::stored_response(const RequestHead& head, std::string_view id) {
  const std::shared_ptr<const StoredResponse> stored = responses_.find(key_of(head), id);
  if (!stored) return error_reply(head, {404, fmt::format("there is no response '{}'", printable(id))});
  if (head.method != "DELETE") return {200, stored->json.text()};
  responses_.erase(key_of(head), id);
  return json_reply(200, {{"id", id}, {"object", "response.deleted"}, {"deleted", true}});
}

Reply Api::metrics() {
  const std::lock_guard lock(mutex_);
  return {200, write_metrics(dispatcher_.activity(), replies_), "text/plain; version=0.0.4; charset=utf-8"};
}

std::optional<Call> Api::admit(const RequestHead& head, std::string_view body, const HasLeft& has_left,
                               Dispatcher::Handle& handle, Reply& refusal) {
  const auto refuse_with = [&](const ApiError& error) {
    refusal = error_reply(head, error);
    return std::nullopt;
  };
  const auto no_place = [&](const Status& why) {
    return refuse_with(why.code() == StatusCode::kOutOfRange
                           ? ApiError{429, std::string(why.message()), {}, "queue_full"}
                           : ApiError::of_generation(why));
  };
  // A place comes first, so that the queue's size also bounds the work and the memory of parsing.
  if (const Status placed = handle.reserve(); !placed.ok()) return no_place(placed);
  std::unique_lock turn(large_bodies_, std::defer_lock);
  if (body.size() > kLargeBody) turn.lock();
  if (turn && has_left()) return no_place({StatusCode::kCancelled, "the client has left"});
  const Result<Json> json = Json::parse_message(body, "the body", kMostValues);
  if (!json.ok()) return refuse_with(ApiError::of_request(json.status()));
  if (!json->is_object()) return refuse_with({400, "the body must be a JSON object"});
  const Route& route = *posted_route(head);
  const std::string_view key = key_of(head);
  Fields fields(*json);
  Result<Call> call = guarded([&] { return route.read({served_, responses_, key}, fields); });
  if (!call.ok()) return refuse_with(ApiError::of_request(call.status(), fields.current()));
  if (!call->writer) return *std::move(call);

  if (const std::size_t most = std::max<std::size_t>(dispatcher_.capacity(), kMostChoices);
      call->choices() > most)
    return refuse_with(
        {400, fmt::format("the request is for {} choices, and the most is {}", call->choices(), most), "n"});

  // Each API key has cached prompts of its own, whatever salt the client has chosen. The disk tier outlasts
  // the order of the keys, so the salt holds the key itself.
  call->request.cache_salt.insert(0, fmt::format("{}:{}", key.size(), key));
  const Status submitted = handle.submit(call->requests(), call->streams);
  if (submitted.code() == StatusCode::kUnavailable) return no_place(submitted);
  if (submitted.ok()) return *std::move(call);
  const bool is_too_long = submitted.cause() == Cause::kPromptTooLong;
  const ApiError error = ApiError::of_request(submitted, is_too_long ? route.prompt_name : "");
  if (!is_too_long || !call->writer->streams_overflow()) return refuse_with(error);
  call->writer->fail(error);
  refusal = {200, call->writer->take_events(), "text/event-stream"};
  return std::nullopt;
}

Reply Api::complete(const RequestHead& head, std::string body, HasLeft has_left) {
  const auto handle = std::make_shared<Dispatcher::Handle>(dispatcher_);
  Reply reply;
  const std::optional<Call> call = admit(head, body, has_left, *handle, reply);
  if (!call) return reply;
  std::string().swap(body);
  const std::shared_ptr<Writer> writer = call->writer;
  if (!writer) return json_reply(200, call->reply);
  if (!call->streams) {
    const Status outcome = await_answer(*handle, *writer, has_left, [] { return true; });
    return outcome.ok() ? json_reply(200, writer->whole())
                        : error_reply(head, ApiError::of_generation(outcome));
  }
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .stream = [handle, writer, has_left = std::move(has_left)](const Send& send) {
            return stream(*handle, *writer, has_left, send);
          }};
}

}  // namespace keel::server
