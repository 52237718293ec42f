#include "rpc/worker/worker.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "backends/rpc_module.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/device_flags.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "cli/output/error_stream.h"
#include "device/memory_budget.h"
#include "keel/backends/devices.h"
#include "models/model.h"
#include "models/open.h"
#include "os/files.h"
#include "os/process.h"
#include "os/threads.h"
#include "rpc/ggml/server.h"

namespace keel::cli {
namespace {

struct ServingFlags {
  Address address{"127.0.0.1", 50052};
  std::vector<DeviceSpec> devices;
  std::int32_t threads = 0;
  std::string token_file;
  std::vector<std::string> preloads;
  std::optional<worker::ggml::Dialect> dialect;
  worker::Options options;

  void declare(CommandLine& line) {
    line.add_value("--listen", "HOST:PORT", "Port 0 picks one (default: 127.0.0.1:50052)",
                   into(address, Address::parse));
    line.add_value("-H,--host", "HOST", "The host of --listen alone",
                   [this](std::string_view host) { return into_text(address.host)(host); });
    line.add_value("-p,--port", "N", "Its port alone", into_integer(address.port, 0, UINT16_MAX));
    line.add_value("-d,-dev,--device", "DEVICE,...", "What to serve (default: the accelerators, or else cpu)",
                   into(devices, [](std::string_view text) {
                     return DeviceSpec::parse_list(text, text.find(',') == text.npos ? '/' : ',');
                   }));
    line.add_value("-t,--threads", "N", "CPU threads (default: one per core)",
                   into_integer(threads, 1, kMaxThreads));
    line.add_value("--token-file", "FILE", "The secret; made if missing (default: $KEEL_TOKEN)",
                   into_text(token_file));
    line.add_flag("--insecure", "Allow any address without a secret", [this] { options.insecure = true; });
    line.add({"-c,--cache", Takes::kOptionalValue, "[DIR]", "Keep weights (default: ~/.cache/keel/weights)",
              [this](std::string_view folder) { return set_cache(folder); }});
    line.add_value("--cache-size", "SIZE", "The cache's cap (default: 64G)",
                   into(options.cache_bytes, detail::parse_byte_size));
    line.add_value("--preload", "FILE", "Fill the cache from this model; may repeat",
                   [this](std::string_view path) { return into_text(preloads.emplace_back())(path); });
    line.add_value("--quota", "SIZE", "The memory for each client (default: all)",
                   into(options.quota, detail::parse_byte_size));
    line.add_value("--max-clients", "N", "At a time (default: 64)",
                   into_integer(options.max_clients, 1, 1024));
    line.add_value("--protocol", "NAME",
                   "keel (default), ggml for llama.cpp, or ggml-VERSION for an older one",
                   [this](std::string_view name) -> Status {
                     dialect.reset();
                     if (name == "keel") return {};
                     KEEL_ASSIGN(dialect, worker::ggml::Dialect::named(name));
                     return {};
                   });
    line.add_check([this] {
      if (std::any_of(devices.begin(), devices.end(), is_remote))
        return Status(kInvalid, "--device: a worker serves the devices of its own machine");
      if (dialect && (!token_file.empty() || !preloads.empty()))
        return Status(kInvalid, "--token-file and --preload go only with --protocol keel");
      return preloads.empty() || !options.cache_folder.empty() ? Status() : set_cache({});
    });
  }

  Status set_cache(std::string_view folder) {
    options.cache_folder = folder.empty() ? user_cache_folder("weights") : std::string(folder);
    if (!options.cache_folder.empty()) return {};
    return {kInvalid, "there is no home folder for the cache. Name one with --cache DIR."};
  }

  worker::DeviceOpener opener(DeviceSpec spec) const {
    if (spec.driver == "cpu" && threads > 0 && spec.option("threads") == nullptr)
      spec.options.emplace_back("threads", std::to_string(threads));
    return [spec] { return open_device(spec); };
  }

  Status choose_devices() {
    if (const bool wants_all = stands_for_all(devices); wants_all || devices.empty()) {
      devices.clear();
      KEEL_ASSIGN(const std::vector<DeviceInfo> found, list_automatic_devices());
      for (const DeviceInfo& device : found) {
        if (device.name == "cpu" && !wants_all && found.size() > 1) continue;
        KEEL_ASSIGN(devices.emplace_back(), DeviceSpec::parse(device.name));
      }
    }
    for (const DeviceSpec& spec : devices) options.devices.push_back(opener(spec));
    return {};
  }

  Status load_secret(const worker::Module& module) {
    if (!token_file.empty() && read_secret(token_file).status().code() == StatusCode::kNotFound) {
      KEEL_ASSIGN(const std::string secret, module.make_secret());
      KEEL_TRY(create_private_file(token_file, secret + "\n"));
      print_note(fmt::format("made a secret in {}. Copy that file to the clients and to the other workers.",
                             token_file));
    }
    KEEL_ASSIGN(options.secret, read_secret(token_file));
    return {};
  }
};

/// Takes SIGTERM. A device cannot be interrupted, so if stopping takes too long the process just ends.
class Termination {
 public:
  /// Call it before any other thread starts.
  static Status watch() {
    hold_termination();
    keep_free_memory();
    share_one_heap();
    KEEL_ASSIGN(std::thread watcher, start_thread([] {
                  wait_for_termination();
                  asked = true;
                  asked.notify_all();
                  std::this_thread::sleep_for(std::chrono::seconds(10));
                  print_note("stopping without waiting for a busy device");
                  std::_Exit(0);
                }));
    watcher.detach();
    return {};
  }

  static inline std::atomic<bool> asked = false;
};

Status preload(worker::Worker& worker, const std::string& path, std::uint64_t cache_bytes) {
  KEEL_ASSIGN(formats::ModelFile file, models::open_model(path));
  KEEL_ASSIGN(const models::Model model, models::Model::create(std::move(file)));
  KEEL_ASSIGN(const Graph graph, model.graph({}));
  Progress progress{"preloading", 0, model.weight_bytes()};
  if (progress.total > cache_bytes) {
    log_message(LogLevel::kWarning, fmt::format("{} ({}) does not fit the cache. Raise --cache-size.", path,
                                                format_bytes(progress.total)));
  }
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op != Op::kWeight || Termination::asked) continue;
    KEEL_ASSIGN(const HostBuffer bytes, model.weight(graph[parameter]));
    if (const Status cached = worker.preload(graph[parameter].type, bytes); !cached.ok()) {
      log_message(LogLevel::kWarning, cached.within("cannot preload " + path).message());
      return {};
    }
    progress.done += bytes.size();
    show_byte_progress(progress);
  }
  return model.file().verify();
}

Status serve_devices(CommandLine& line) {
  drop_unread_messages();
  KEEL_TRY(Termination::watch());
  ServingFlags flags;
  flags.declare(line);
  line.add_check([&] { return check_devices(flags.devices); });
  std::unique_ptr<worker::Worker> worker;
  line.add_check([&]() -> Status {  // An address that lacks protection is wrong usage.
    KEEL_TRY(flags.choose_devices());
    if (flags.dialect) {
      KEEL_ASSIGN(worker, worker::ggml::create_worker(flags.address, flags.options, *flags.dialect,
                                                      flags.opener({"cpu"})));
      return {};
    }
    KEEL_ASSIGN(const SharedLibrary library, load_rpc_module());
    decltype(&keel_worker_module) module = nullptr;
    KEEL_TRY(library.bind("keel_worker_module", module));
    KEEL_TRY(flags.load_secret(*module()));
    KEEL_ASSIGN(worker, module()->create(flags.address, flags.options));
    return {};
  });
  KEEL_TRY(parse_with_common_flags(line));

  for (const std::string& path : flags.preloads) KEEL_TRY(preload(*worker, path, flags.options.cache_bytes));
  if (Termination::asked) return {};
  KEEL_ASSIGN(const Address bound, worker->listen());
  KEEL_TRY(print(fmt::format("listening on {}\n", bound.text())));
  Termination::asked.wait(false);
  print_note("stopping");
  return {};
}

}  // namespace

const Command kWorker = {
    {"worker", "Serve this machine's devices to others",
     "Clients add it with --rpc HOST:PORT. Any address but loopback needs a secret, which turns on\n"
     "TLS. With --protocol ggml, it takes the place of llama.cpp's rpc-server. SIGTERM stops it.\n\n"
     "Example:\n  keel worker --listen 0.0.0.0:50052 --token-file keel.token --cache"},
    serve_devices};

}  // namespace keel::cli
