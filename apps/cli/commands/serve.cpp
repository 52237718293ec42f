#include <cstdlib>

#include "cli/commands/commands.h"
#include "cli/job.h"
#include "cli/model_loader.h"
#include "cli/output/console.h"
#include "cli/output/error_stream.h"
#include "os/files.h"
#include "os/process.h"
#include "os/threads.h"
#include "server/api.h"
#include "server/http/listener.h"

namespace keel::cli {
namespace {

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

Status serve_until_stopped(const ServeFlags& flags, const Socket& socket, server::ModelPool& models) {
  using Clock = std::chrono::steady_clock;
  const Terminations terminations(socket);
  KEEL_ASSIGN(const Address bound, socket.own_address());
  KEEL_TRY(print(fmt::format("listening on {}\n", bound.text())));
  server::Dispatcher* const dispatcher = models.only() ? models.only()->dispatcher() : nullptr;
  if (flags.has_page && (dispatcher != nullptr || !models.only()) && is_terminal(fileno(stderr)))
    print_note(fmt::format("the chat page is at http://{}/", bound.text()));
  const auto log_prompt = [](std::string_view body) { print_labelled_line("request: ", body); };
  server::Api api(models, {flags.access, flags.logs_prompts ? log_prompt : server::Api::Log(),
                           static_cast<std::size_t>(flags.slots + flags.queue), flags.has_page});
  KEEL_ASSIGN(const auto listener, server::Listener::create(socket, api));
  KEEL_ASSIGN(std::thread accepting, start_thread([&] {
                listener->accept_all();
                print_note("stopping");
                auto deadline = Clock::now() + std::chrono::duration<double>(flags.drain_seconds);
                listener->drain([&] { return Terminations::count == 1 && Clock::now() < deadline; });
                models.stop({StatusCode::kUnavailable, "the server is shutting down"});
                deadline = Clock::now() + std::chrono::seconds(5);  // For that to reach the clients.
                listener->drain([&] { return Clock::now() < deadline; });
              }));
  // A single model runs on this thread, which is the one that has joined any MPI job.
  Status outcome;
  if (dispatcher != nullptr) {
    outcome = dispatcher->run([] { return !job_failure().ok(); });
    models.stop({StatusCode::kUnavailable, outcome.message()});
    socket.shut_down();
  }
  accepting.join();
  return outcome;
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
  const ModelLoader loader(flags, std::move(chat));
  if (!flags.models_folder.empty()) {
    KEEL_TRY(list_folder(flags.models_folder).status());
    KEEL_ASSIGN(server::ModelPool::Load load, loader.for_folder());
    server::ModelPool models(real_path(flags.models_folder),
                             flags.most_models > 0 ? flags.most_models : SIZE_MAX, std::move(load));
    return serve_until_stopped(flags, *socket, models);
  }
  KEEL_ASSIGN(std::shared_ptr<server::LoadedModel> only, loader.load_only());
  if (!only) return {};
  server::ModelPool models(std::move(only));
  return serve_until_stopped(flags, *socket, models);
}

}  // namespace

const Command kServe = {
    {"serve", "Answer OpenAI's and Anthropic's HTTP APIs, and serve a chat page",
     "OpenAI's clients use http://HOST:PORT/v1 as their base URL, and Anthropic's leave out the /v1.\n"
     "The sampling options are defaults for their requests.\nSIGTERM lets the answers under way finish.\n\n"
     "Example:\n  keel serve -m model.gguf --port 8080 -np 4"},
    serve};

}  // namespace keel::cli
