#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/sampling_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/output/error_stream.h"
#include "cli/output/remedies.h"
#include "os/process.h"
#include "os/text_file.h"
#include "os/threads.h"
#include "runtime/context_plan.h"
#include "server/api.h"
#include "server/http/listener.h"

namespace keel::cli {
namespace {

struct ServeFlags {
  EngineFlags engine;
  CacheFlags cache;
  SpeculationFlags speculation;
  ChatFlags chat;
  SamplingFlags sampling;
  Address address{"127.0.0.1", 8080};
  server::Access access;
  std::string key_file;
  std::string alias;
  std::int32_t slots = 4;
  std::int32_t queue = 64;
  std::int32_t max_tokens = -1;
  float drain_seconds = 60;
  bool logs_prompts = false;
  bool caches_prompts = true;

  void declare(CommandLine& line) {
    engine.declare(line, "The most tokens in a request (default: the model's, shrunk to fit)");
    line.add_value("--host", "HOST", "Any but loopback needs --api-key or --insecure (default: 127.0.0.1)",
                   into_text(address.host));
    line.add_value("--port", "N", "0 picks one (default: 8080)", into_integer(address.port, 0, UINT16_MAX));
    line.add_value("-np,--parallel", "N", "Requests that run at once (default: 4)",
                   [this](std::string_view text) {
                     return text == "-1" ? Status() : into_integer(slots, 1, 256)(text);
                   });
    line.add_value("--queue", "N", "Requests that may wait (default: 64)", into_integer(queue, 0, 448));
    cache.declare_memory(line);
    cache.declare_disk(line);
    speculation.declare(line);
    line.add_value("--api-key", "KEY,...", "What clients must send (default: $KEEL_API_KEY)",
                   [this](std::string_view text) { return add_keys(text, ','); });
    line.add_value("--api-key-file", "FILE", "The same, one on each line", into_text(key_file));
    line.add_value("--cors,--cors-origins", "ORIGIN,...",
                   "Web pages that may call, such as http://localhost:3000, or *",
                   [this](std::string_view text) { return add_origins(text); });
    line.add_value("--allow-host", "NAME,...", "Names besides localhost for a loopback server without a key",
                   [this](std::string_view text) {
                     for (const std::string_view name : list_items(text))
                       access.hosts.push_back(ascii_lower(name));
                     return Status();
                   });
    line.add_value("-a,--alias", "NAME", "The model's name in replies", into_text(alias));
    line.add_value("--drain-timeout", "SECONDS", "How long answers may go on after SIGTERM (default: 60)",
                   into_real(drain_seconds, 0, 1e6));
    line.add_flag("--log-prompts", "Print the body of each request", [this] { logs_prompts = true; });
    line.add_flag("--no-cache-prompt", "Reuse no prompts, unless a request sets cache_prompt",
                  [this] { caches_prompts = false; });
    line.add_flag("--cache-prompt", "", [this] { caches_prompts = true; });
    line.add_value("-n,--predict,--n-predict", "N", "The default of max_tokens",
                   into_integer(max_tokens, -2));
    chat.declare(line);
    sampling.declare(line);
    line.add_check(
        [this, &line] { return is_leader() ? settle_access(line.workers->is_insecure()) : Status(); });
  }

  Status add_keys(std::string_view text, char separator) {
    const std::vector<std::string_view> keys = list_items(text, separator);
    access.keys.insert(access.keys.end(), keys.begin(), keys.end());
    return keys.empty() ? Status(kInvalid, "the key is empty") : Status();
  }

  Status add_origins(std::string_view text) {
    for (std::string_view origin : list_items(text)) {
      if (origin.ends_with('/')) origin.remove_suffix(1);
      if (origin != "*" && origin != "null" && origin.find("://") == std::string_view::npos)
        return wrong_value(origin, "an origin, such as http://localhost:3000");
      access.origins.push_back(ascii_lower(origin));
    }
    return {};
  }

  Status settle_access(bool is_insecure) {
    if (!key_file.empty()) {
      KEEL_ASSIGN(const std::string keys, text::read_prompt_file(key_file));
      KEEL_TRY(add_keys(keys, '\n').within(key_file));
    }
    if (const std::string_view keys = trusted_environment("KEEL_API_KEY");
        access.keys.empty() && !keys.empty())
      KEEL_TRY(add_keys(keys, ',').within("KEEL_API_KEY"));
    if (address.host.starts_with('[') && address.host.ends_with(']'))
      address.host = address.host.substr(1, address.host.size() - 2);
    KEEL_ASSIGN(const std::vector<Address> numeric, address.resolve());
    address = numeric.front();
    if (!access.keys.empty() || !address.is_loopback()) access.hosts = {"*"};
    if (!access.keys.empty() || address.is_loopback() || is_insecure) return {};
    return error(kInvalid,
                 "other machines can reach {}, so it needs --api-key, or --insecure to let anybody in",
                 address.host);
  }

  Result<server::ServedModel> served(const Model& model, ChatRequest request) const {
    const ModelSource& source = engine.source();
    std::filesystem::path path(source.name);
    if (!path.has_filename()) path = path.parent_path();
    const std::string name = !alias.empty() ? alias : source.on_hub ? source.name : path.filename().string();
    const GenerationRequest defaults{.sampling = sampling.options(model.info()),
                                     .max_tokens = max_tokens,
                                     .openai_penalties = !sampling.has_penalty_window(),
                                     .shares_cache = caches_prompts,
                                     .reasoning_budget = chat.reasoning_budget()};
    KEEL_TRY(model.tokenize("").status());
    const ChatMessage trial{"user", "Hello"};
    if (const Status chats = render_chat(model, {&trial, 1}, request.options).status(); !chats.ok())
      print_note(fmt::format("/v1/chat/completions may fail: {}", with_flag(chats).message()));
    return server::ServedModel{model, name, std::move(request), defaults};
  }
};

/// Counts SIGTERMs, and shuts the socket down at the first. Before there is one, the process just ends.
class Terminations {
 public:
  /// Call it before any other thread starts. Other ranks than the first leave when that one does.
  static Status watch() {
    hold_termination();
    KEEL_ASSIGN(std::thread watcher, start_thread([] {
                  for (;;) {
                    wait_for_termination();
                    const std::lock_guard lock(mutex);
                    if (count++ == 0 && socket == nullptr && is_leader()) std::_Exit(0);
                    if (socket != nullptr) socket->shut_down();
                  }
                }));
    watcher.detach();
    return {};
  }

  explicit Terminations(const Socket& listening) { set(&listening); }
  ~Terminations() { set(nullptr); }
  Terminations(const Terminations&) = delete;
  Terminations& operator=(const Terminations&) = delete;

  static inline std::atomic<int> count = 0;

 private:
  static void set(const Socket* listening) {
    const std::lock_guard lock(mutex);
    socket = listening;
  }

  static inline std::mutex mutex;
  static inline const Socket* socket = nullptr;
};

Status serve_until_stopped(const ServeFlags& flags, const Socket& socket, server::ServedModel served,
                           Generator& generator) {
  using Clock = std::chrono::steady_clock;
  const Terminations terminations(socket);
  KEEL_ASSIGN(const Address bound, socket.own_address());
  server::Dispatcher dispatcher(generator, static_cast<std::size_t>(flags.queue));
  KEEL_TRY(print(fmt::format("listening on {}\n", bound.text())));
  served.length = generator.options().length;
  const auto log_prompt = [](std::string_view body) { print_labelled_line("request: ", body); };
  server::Api api(std::move(served), flags.access, dispatcher,
                  flags.logs_prompts ? log_prompt : server::Api::Log());
  KEEL_ASSIGN(const auto listener, server::Listener::create(socket, api));
  KEEL_ASSIGN(std::thread accepting, start_thread([&] {
                listener->accept_all();
                print_note("stopping");
                auto deadline = Clock::now() + std::chrono::duration<double>(flags.drain_seconds);
                listener->drain([&] { return Terminations::count == 1 && Clock::now() < deadline; });
                dispatcher.stop({StatusCode::kUnavailable, "the server is shutting down"});
                deadline = Clock::now() + std::chrono::seconds(5);  // For that to reach the clients.
                listener->drain([&] { return Clock::now() < deadline; });
              }));
  Status outcome = dispatcher.run([] { return !job_failure().ok(); });
  dispatcher.stop({StatusCode::kUnavailable, outcome.message()});
  socket.shut_down();
  accepting.join();
  return outcome;
}

/// Takes the files' checksums now, so that a `touch` is harmless from the first request on. Loading then
/// finds the files in the page cache. With workers, which may have the weights already, the start would only
/// be slower.
void remember_local_files(const Model& model) {
  const engine::ModelState& state = engine::ModelState::of(model);
  const auto is_local = [](const Device& device) { return device.info().address.empty(); };
  if (!std::ranges::all_of(state.placement.list().devices, is_local)) return;
  state.model.remember_contents(true);
}

Status serve(CommandLine& line) {
  share_one_heap();
  drop_unread_messages();
  KEEL_TRY(Terminations::watch());
  ServeFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_and_join(line));

  KEEL_TRY(server::Listener::check_available());
  // A port that is taken is found before the model is loaded. Early clients wait in the socket's backlog.
  std::optional<Socket> socket;
  ChatRequest chat;
  KEEL_TRY(agree(guarded([&]() -> Status {
    if (!is_leader()) return {};
    KEEL_ASSIGN(chat, flags.chat.request());
    KEEL_ASSIGN(socket, Socket::listen(flags.address));
    return {};
  })));
  KEEL_ASSIGN(const Model model, flags.engine.open_model());
  KEEL_ASSIGN(server::ServedModel served, flags.served(model, std::move(chat)));
  remember_local_files(model);
  ContextOptions options{.length = flags.engine.length().value_or(0), .sequences = flags.slots};
  KEEL_ASSIGN(options.cache_bytes, engine::usual_cache_bytes(model, options));
  KEEL_ASSIGN(options, flags.speculation.added_to(flags.cache.added_to(options)));
  if (!is_leader()) return flags.engine.follow_generator(model, options);
  KEEL_ASSIGN(Generator generator, flags.engine.create_generator(model, options));
  return serve_until_stopped(flags, *socket, std::move(served), generator);
}

}  // namespace

const Command kServe = {
    {"serve", "Answer OpenAI's and Anthropic's HTTP APIs",
     "OpenAI's clients use http://HOST:PORT/v1 as their base URL, and Anthropic's leave out the /v1.\n"
     "The sampling options are defaults for their requests.\nSIGTERM lets the answers under way finish.\n\n"
     "Example:\n  keel serve -m model.gguf --port 8080 -np 4"},
    serve};

}  // namespace keel::cli
