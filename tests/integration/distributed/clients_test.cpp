// One worker, and clients that come, go and die.

#include <csignal>
#include <list>

#include "base/errors.h"
#include "keel/backends/remote.h"
#include "keel/base/cause.h"
#include "keel/engine/context.h"
#include "relay.h"
#include "support/sanitizers.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class Clients : public CliTest {
 protected:
  /// Loads the model onto the worker, and runs one token.
  Result<Context> load_on(const std::string& address) const {
    KEEL_ASSIGN(const auto devices, list_remote_devices({&address, 1}));
    KEEL_ASSIGN(const Model opened,
                Model::open(model, {.devices = {devices[0].spec}, .threads = 1, .recover = false}));
    KEEL_ASSIGN(Context context, Context::create(opened, {.length = 64, .pass_tokens = 8}));
    const BatchItem item{1, 0, true};
    KEEL_TRY(context.decode({&item, 1}));
    return context;
  }
};

std::ptrdiff_t open_files(const Process& process) {
  return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process.id())), {});
}

TEST_F(Clients, SixteenTogetherEachGetTheirOwnText) {
  constexpr int kCount = 16;
  const WorkerProcess worker;
  const auto command = [&](int client, const Arguments& where) {
    return on_model(fmt::format("run -p client_{} -n 24 --temp 0 --ignore-eos -t 1", client), where);
  };
  // Each client is held up in the middle of its text until all sixteen are being served.
  std::list<Relay> relays;
  std::list<Process> clients;
  for (int client = 0; client < kCount; ++client) {
    relays.emplace_back(worker.port()).after(Relay::kToClient, 8 * kVocabulary * sizeof(float), [&] {
      EXPECT_TRUE(worker.logs(" is using cpu", kCount));
    });
    clients.emplace_back(command(client, {"--rpc-timeout", "120", "--rpc", relays.back().address()}));
  }
  int client = 0;
  for (Process& process : clients) {
    const Outcome outcome = process.wait();
    EXPECT_TRUE(exits_with(outcome, 0));
    EXPECT_EQ(outcome.out, output_of(command(client++, {"--device", "cpu"})));
  }
}

TEST_F(Clients, TwoHundredInTurnLeaveTheWorkersMemoryFlat) {
  write_model(model, {.hidden_size = 128, .ffn_size = 256});  // 1.3 MiB
  // The budget holds three clients, so a storage that stayed behind would soon fail a load.
  WorkerProcess worker("--device cpu:memory=6M -t 1");
  Relay relay(worker.port());
  const Context resident = must(load_on(worker.address()));  // Keeps the device, and its budget, open.
  // A reading may come before the worker has trimmed its heap, so each figure is the least of twenty.
  std::size_t warm_kibibytes = SIZE_MAX;
  std::size_t last_kibibytes = SIZE_MAX;
  std::size_t warm_threads = 0;
  std::ptrdiff_t warm_files = 0;
  for (int cycle = 1; cycle <= 200; ++cycle) {
    const bool is_cut_off = cycle % 2 == 1;
    {
      const Context context = must(load_on(is_cut_off ? relay.address() : worker.address()));
      if (is_cut_off) relay.cut();
    }
    ASSERT_TRUE(worker.logs("held up to", cycle));
    if (cycle > 10 && cycle <= 30) warm_kibibytes = std::min(warm_kibibytes, status_field(worker, "RssAnon"));
    if (cycle > 180) last_kibibytes = std::min(last_kibibytes, status_field(worker, "RssAnon"));
    if (cycle != 20) continue;
    warm_threads = status_field(worker, "Threads");
    warm_files = open_files(worker);
  }
  // AddressSanitizer holds freed memory back, and reports leaks at the end.
  if (!kSanitized) {
    EXPECT_LT(last_kibibytes, warm_kibibytes + 3072);
  }
  // The last clients' threads and sockets may still be closing.
  for (int tries = 0; tries < 3000; ++tries) {
    if (status_field(worker, "Threads") <= warm_threads + 4 && open_files(worker) <= warm_files + 4) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_LE(status_field(worker, "Threads"), warm_threads + 4);
  EXPECT_LE(open_files(worker), warm_files + 4);
  worker.send(SIGTERM);
  EXPECT_TRUE(exits_with(worker.wait(), 0));
}

TEST_F(Clients, OneThatIsKilledFreesAllThatItHeld) {
  const WorkerProcess worker("--device cpu:memory=64M -t 1");
  const Context resident = must(load_on(worker.address()));
  const auto free_bytes = [&] {
    return must(list_remote_devices({&worker.address(), 1}))[0].info.memory_limit;
  };
  const std::uint64_t before = free_bytes();
  Process client(on_model("run -p x -n 100000 -c 100001 --ignore-eos --rpc", {worker.address()}));
  ASSERT_TRUE(client.read_output()) << client.errors_so_far();
  EXPECT_LT(free_bytes(), before);
  client.send(SIGKILL);
  ASSERT_TRUE(worker.logs(" is gone "));
  EXPECT_EQ(free_bytes(), before);
}

TEST_F(Clients, OneTooManyIsRefused) {
  const WorkerProcess worker("--device cpu -t 1 --max-clients 1");
  {
    const Context first = must(load_on(worker.address()));
    const Status refused = load_on(worker.address()).status();
    EXPECT_TRUE(fails_with(refused, StatusCode::kUnavailable, {"limit of 1", "raise that limit."}));
    EXPECT_EQ(refused.cause(), Cause::kTooManyClients);
    EXPECT_TRUE(worker.logs("raise that limit (--max-clients)."));
    EXPECT_TRUE(exits_with(keel(on_model("run -p x --rpc", {worker.address()})), 1, {"--max-clients"}));
  }
  EXPECT_TRUE(is_ok(load_on(worker.address())));
}

}  // namespace
}  // namespace keel::test
