#include "server/api.h"

#include <algorithm>
#include <ctime>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "server/errors.h"
#include "server/metrics.h"
#include "server/reports.h"
#include "server/web/page.h"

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
  std::optional<ModelTask> task = ModelTask::kGenerate;  ///< What the model must be for.
};
constexpr Route kPosted[] = {{"/chat/completions", read_chat_completion, "messages"},
                             {"/completions", read_completion, "prompt"},
                             {"/responses", read_response, "input"},
                             {"/responses/input_tokens", count_response_tokens},
                             {"/messages", read_message, "messages"},
                             {"/messages/count_tokens", count_message_tokens},
                             {"/completion", read_plain_completion, "prompt"},
                             {"/infill", read_infill, "input_prefix"},
                             {"/embeddings", read_embeddings, {}, ModelTask::kEmbed},
                             {"/rerank", read_rerank, {}, ModelTask::kRerank},
                             {"/reranking", read_rerank, {}, ModelTask::kRerank},
                             {"/tokenize", tokenize, {}, std::nullopt},
                             {"/detokenize", detokenize, {}, std::nullopt},
                             {"/apply-template", apply_template}};
constexpr std::string_view kLookedUp[] = {"/health", "/lora-adapters", "/metrics",
                                          "/models", "/props",         "/status"};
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

Reply no_place(const RequestHead& head, const Status& why) {
  return error_reply(head, why.code() == StatusCode::kOutOfRange
                               ? ApiError{429, std::string(why.message()), {}, "queue_full"}
                               : ApiError::of_generation(why));
}

/// Why the model cannot do what the path asks for. It is empty if it can.
std::string mismatch(const Route& route, const ServedModel& served) {
  const ModelTask task = served.task();
  if (!route.task || route.task == task) return {};
  const char* use =
      task == ModelTask::kGenerate
          ? "generates text. For vectors, serve an embedding model, or this one alone with --pooling"
      : task == ModelTask::kEmbed ? "gives vectors, at /v1/embeddings"
                                  : "scores documents, at /v1/rerank";
  return fmt::format("the model '{}' does not answer {}: it {}.", printable(served.name), route.path, use);
}

/// The value of a parameter in the URL's query, or nothing.
std::string parameter_of(const RequestHead& head, std::string_view name) {
  for (const std::string_view pair : split(head.query, '&')) {
    if (!pair.starts_with(fmt::format("{}=", name))) continue;
    std::string value(pair.substr(name.size() + 1));
    std::ranges::replace(value, '+', ' ');
    return percent_decoded(value);
  }
  return {};
}

/// Counts one more for as long as it lives.
class Counted {
 public:
  explicit Counted(std::atomic<std::size_t>& count) : count_(count), before_(count++) {}
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --count_; }
  std::size_t before() const { return before_; }

 private:
  std::atomic<std::size_t>& count_;
  std::size_t before_;
};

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

/// A request under way. Each member refers to those before it.
struct Api::Exchange {
  std::shared_ptr<LoadedModel> model;
  std::optional<Counted> waiting;  ///< Its place, unless it has one with a dispatcher.
  std::optional<Dispatcher::Handle> handle;
  Call call;
};

Api::Api(ModelPool& models, Options options)
    : models_(models), options_(std::move(options)), started_(std::time(nullptr)) {}

std::optional<Reply> Api::start(const RequestHead& head) {
  std::optional<Reply> reply = route(head);
  return reply ? std::optional(finished(head, *std::move(reply))) : std::nullopt;
}

Reply Api::answer(const RequestHead& head, std::string body, HasLeft has_left) {
  if (options_.log_prompt) options_.log_prompt(json_string(body));
  return finished(head, complete(head, std::move(body), std::move(has_left)));
}

Reply Api::refuse(const RequestHead& head, int status, std::string_view why) {
  return finished(head, error_reply(head, {status, std::string(why)}));
}

Reply Api::finished(const RequestHead& head, Reply reply) {
  options_.access.add_cors_headers(head, reply);
  log_message(reply.status >= 400 && head.method == "POST" ? LogLevel::kInfo : LogLevel::kDebug,
              fmt::format("{} {}: {}", head.method, printable(head.path), reply.status));
  const std::lock_guard lock(mutex_);
  ++replies_[reply.status];
  return reply;
}

std::string_view Api::key_of(const RequestHead& head) const {
  return options_.access.keys.empty()
             ? ""
             : std::string_view(options_.access.keys[options_.access.find_key(head).value_or(0)]);
}

std::optional<Reply> Api::route(const RequestHead& head) {
  if (const std::string objection = options_.access.objection(head); !objection.empty())
    return error_reply(head, {403, objection});
  if (head.method == "OPTIONS") return Reply{204};
  // The page has nothing secret, and asks for the key itself.
  if (std::optional<Reply> file = options_.has_page ? web::find_file(head) : std::nullopt) return file;
  const std::string_view endpoint = endpoint_of(head);
  const bool has_key = options_.access.find_key(head).has_value();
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
             "/v1/messages, /v1/embeddings, /v1/models and /health.",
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
  if (endpoint.starts_with(kResponsePath))
    return stored_response(head, endpoint.substr(kResponsePath.size()));
  const Result<std::vector<ModelPool::Entry>> entries = models_.list();
  if (!entries.ok()) return error_reply(head, ApiError::of_generation(entries.status()));
  if (endpoint == "/metrics") return metrics(*entries);
  if (endpoint == "/status") return json_reply(200, describe_status(*entries));
  return describe(head, *entries);
}

/// Of several models, one that is in trouble does not make the server unhealthy.
Reply Api::health(bool tells_why) const {
  const Activity now = models_.only() ? models_.only()->activity() : Activity();
  const std::string why = trouble_of(now);
  if (why.empty()) return json_reply(200, {{"status", "ok"}});
  JsonValue body = ApiError{503, tells_why ? why : "the API key is needed to see why"}.for_openai();
  body["status"] = now.fault.ok() && now.damage.ok() ? "recovering" : "unavailable";
  return json_reply(503, body);
}

/// Any web page can make a browser send a GET, so these load nothing.
Reply Api::describe(const RequestHead& head, std::span<const ModelPool::Entry> entries) {
  const std::string_view endpoint = endpoint_of(head);
  if (endpoint == "/models" || endpoint == kModelPath) {
    JsonValue data = JsonValue::array();
    for (const ModelPool::Entry& entry : entries)
      data.push_back(describe_entry(entry, started_, is_anthropic(head)));
    return json_reply(200, {{"object", "list"}, {"data", std::move(data)}, {"has_more", false}});
  }
  const bool is_entry = endpoint.starts_with(kModelPath);
  const std::string name = is_entry         ? percent_decoded(endpoint.substr(kModelPath.size()))
                           : models_.only() ? entries.front().name
                                            : parameter_of(head, "model");
  const auto entry = std::ranges::find(entries, name, &ModelPool::Entry::name);
  if (entry == entries.end()) {
    return error_reply(head, {404,
                              name.empty() ? "name a model with ?model=NAME"
                                           : fmt::format("there is no model '{}'", printable(name)),
                              "model", "model_not_found"});
  }
  if (is_entry) return json_reply(200, describe_entry(*entry, started_, is_anthropic(head)));
  if (!entry->model)
    return error_reply(head, {400, fmt::format("the model '{}' is not loaded", printable(name)), "model"});
  const ServedModel& served = entry->model->served();
  return json_reply(
      200, endpoint == "/props" ? properties(served, entry->model->activity()) : list_adapters(served));
}

Reply Api::stored_response(const RequestHead& head, std::string_view id) {
  const std::shared_ptr<const StoredResponse> stored = responses_.find(key_of(head), id);
  if (!stored) return error_reply(head, {404, fmt::format("there is no response '{}'", printable(id))});
  if (head.method != "DELETE") return {200, stored->json.text()};
  responses_.erase(key_of(head), id);
  return json_reply(200, {{"id", id}, {"object", "response.deleted"}, {"deleted", true}});
}

Reply Api::metrics(std::span<const ModelPool::Entry> entries) {
  std::map<std::string, Activity> activities;
  for (const ModelPool::Entry& entry : entries) {
    if (entry.model) activities[models_.only() ? "" : entry.name] = entry.model->activity();
  }
  const std::lock_guard lock(mutex_);
  return {200, write_metrics(activities, replies_), "text/plain; version=0.0.4; charset=utf-8"};
}

std::optional<Reply> Api::choose_model(const RequestHead& head, const Json& request, const HasLeft& has_left,
                                       Exchange& exchange) {
  const std::string name = text_of(request["model"]);
  if (name.empty())
    return error_reply(head, {400, "'model' must name one of the models that /v1/models lists", "model"});
  Result<std::shared_ptr<LoadedModel>> model = models_.acquire(name, has_left);
  if (model.status().code() == StatusCode::kNotFound)
    return error_reply(head, {404, std::string(model.status().message()), "model", "model_not_found"});
  if (!model.ok()) return error_reply(head, ApiError::of_generation(model.status()));
  exchange.model = *std::move(model);
  if (exchange.model->dispatcher() == nullptr) return std::nullopt;
  exchange.waiting.reset();
  const Status placed = exchange.handle.emplace(*exchange.model->dispatcher()).reserve();
  return placed.ok() ? std::nullopt : std::optional(no_place(head, placed));
}

std::optional<Reply> Api::admit(const RequestHead& head, std::string_view body, const HasLeft& has_left,
                                Exchange& exchange) {
  // A place comes first, so that the queue's size also bounds the work and the memory of parsing.
  exchange.model = models_.only();
  if (exchange.model && exchange.model->dispatcher() != nullptr) {
    if (const Status placed = exchange.handle.emplace(*exchange.model->dispatcher()).reserve(); !placed.ok())
      return no_place(head, placed);
  } else if (const std::size_t others = exchange.waiting.emplace(waiting_).before();
             others >= options_.most_waiting) {
    return no_place(head,
                    error(StatusCode::kOutOfRange,
                          "the queue is full: {} requests are running or waiting. Try again later.", others));
  }
  const bool is_large = body.size() > kLargeBody;
  std::unique_lock turn(large_bodies_, std::defer_lock);
  if (is_large) turn.lock();
  if (is_large && has_left()) return no_place(head, {StatusCode::kCancelled, "the client has left"});
  const Result<Json> json = Json::parse_message(body, "the body", kMostValues);
  if (!json.ok()) return error_reply(head, ApiError::of_request(json.status()));
  if (!json->is_object()) return error_reply(head, {400, "the body must be a JSON object"});
  if (!exchange.model) {
    if (is_large) turn.unlock();
    if (std::optional<Reply> refusal = choose_model(head, *json, has_left, exchange)) return refusal;
    if (is_large) turn.lock();
  }
  const Route& route = *posted_route(head);
  const ServedModel& served = exchange.model->served();
  if (const std::string why = mismatch(route, served); !why.empty())
    return error_reply(head, {400, why, "model"});
  Fields fields(*json);
  Result<Call> call = guarded([&] { return route.read({served, responses_, key_of(head)}, fields); });
  if (!call.ok()) return error_reply(head, ApiError::of_request(call.status(), fields.current()));
  exchange.call = *std::move(call);
  return exchange.call.writer ? submit(head, exchange) : std::nullopt;
}

std::optional<Reply> Api::submit(const RequestHead& head, Exchange& exchange) const {
  Call& call = exchange.call;
  if (const std::size_t most = std::max<std::size_t>(exchange.model->dispatcher()->capacity(), kMostChoices);
      call.choices() > most)
    return error_reply(
        head,
        {400, fmt::format("the request is for {} choices, and the most is {}", call.choices(), most), "n"});

  // Each API key has cached prompts of its own, whatever salt the client has chosen. The disk tier outlasts
  // the order of the keys, so the salt holds the key itself.
  const std::string_view key = key_of(head);
  call.request.cache_salt.insert(0, fmt::format("{}:{}", key.size(), key));
  const Status submitted = exchange.handle->submit(call.requests(), call.streams);
  if (submitted.ok()) return std::nullopt;
  if (submitted.code() == StatusCode::kUnavailable) return no_place(head, submitted);
  const bool is_too_long = submitted.cause() == Cause::kPromptTooLong;
  const ApiError error = ApiError::of_request(submitted, is_too_long ? posted_route(head)->prompt_name : "");
  if (!is_too_long || !call.writer->streams_overflow()) return error_reply(head, error);
  call.writer->fail(error);
  return Reply{200, call.writer->take_events(), "text/event-stream"};
}

Reply Api::complete(const RequestHead& head, std::string body, HasLeft has_left) {
  const auto exchange = std::make_shared<Exchange>();
  if (std::optional<Reply> refusal = admit(head, body, has_left, *exchange)) return *std::move(refusal);
  std::string().swap(body);
  Call& call = exchange->call;
  if (call.compute) {
    const Result<JsonValue> reply = exchange->model->compute(call, [&] { return !has_left(); });
    return reply.ok() ? json_reply(200, *reply) : error_reply(head, ApiError::of_generation(reply.status()));
  }
  if (!call.writer) return json_reply(200, call.reply);
  if (!call.streams) {
    const Status outcome = await_answer(*exchange->handle, *call.writer, has_left, [] { return true; });
    return outcome.ok() ? json_reply(200, call.writer->whole())
                        : error_reply(head, ApiError::of_generation(outcome));
  }
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .stream = [exchange, has_left = std::move(has_left)](const Send& send) {
            return stream(*exchange->handle, *exchange->call.writer, has_left, send);
          }};
}

}  // namespace keel::server
