// Workers that die or fall silent in the middle of a run.

#include <csignal>
#include <optional>

#include "base/errors.h"
#include "relay.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class Failing : public CliTest {
 protected:
  static constexpr std::size_t kTokens = 60;

  Failing() { write_model(model, {.layers = 4, .hidden_size = 128, .ffn_size = 256, .tied = false}); }

  Outcome generate(std::string_view flags, const Arguments& more = {}) const {
    return keel(
        on_model(fmt::format("run -p once_upon -n {} --temp 0 --ignore-eos {}", kTokens, flags), more));
  }
  void during_load(std::function<void()> action) {
    relay.after(Relay::kToWorker, 500'000, std::move(action));
  }
  /// The victim has the last layers, so each token brings back logits.
  void during_decode(std::function<void()> action) {
    relay.after(Relay::kToClient, kTokens / 2 * kVocabulary * sizeof(float), std::move(action));
  }

  std::optional<WorkerProcess> victim{std::in_place};
  Relay relay{victim->port()};
};

struct Mishap {
  int signal;
  bool in_load;
};

class Recovering : public Failing, public ::testing::WithParamInterface<Mishap> {
 protected:
  void strike(const std::function<void()>& then = [] {}) {
    const auto action = [this, then] {
      victim->send(GetParam().signal);
      then();
    };
    GetParam().in_load ? during_load(action) : during_decode(action);
  }
  void expect_recovery(const Outcome& outcome, std::string_view how) {
    EXPECT_TRUE(exits_with(outcome, 0, {"lost the worker at " + relay.address(), how}));
    EXPECT_EQ(contains(outcome.err, "rebuilding the KV cache"), !GetParam().in_load) << outcome.err;
    EXPECT_EQ(outcome.out, generate("--device cpu").out);
    EXPECT_GE(outcome.out.size(), kTokens);
  }
};

TEST_P(Recovering, OnTheOtherWorkerGivesTheSameText) {
  const WorkerProcess other;
  strike();
  expect_recovery(
      generate("--rpc-timeout 5 --rpc-retry 0 -ts 1,1 --rpc", {other.address() + "," + relay.address()}),
      "carrying on without rpc:1");
}

TEST_P(Recovering, OnceTheWorkerIsBackGivesTheSameText) {
  const WorkerProcess successor;
  strike([&] {
    relay.on_next_connection(
        [&] { GetParam().signal == SIGSTOP ? victim->send(SIGCONT) : relay.redirect(successor.port()); });
  });
  expect_recovery(generate("--rpc-timeout 5 --rpc", {relay.address()}), "rpc:0 is back");
}

INSTANTIATE_TEST_SUITE_P(, Recovering,
                         ::testing::Values(Mishap{SIGKILL, true}, Mishap{SIGKILL, false},
                                           Mishap{SIGSTOP, true}, Mishap{SIGSTOP, false}),
                         [](const auto& test) {
                           return std::string(test.param.signal == SIGKILL ? "Killed" : "Paused") +
                                  (test.param.in_load ? "InLoad" : "InDecode");
                         });

TEST_F(Failing, TheOnlyWorkerEndsTheRunAndNothingRunsLocally) {
  during_decode([&] { victim->send(SIGKILL); });
  const Outcome outcome = generate("--rpc-retry 0.5 --rpc", {relay.address()});
  EXPECT_TRUE(exits_with(outcome, 1, {relay.address(), "did not come back within 0.5 s"}));
  const std::string whole = generate("--device cpu").out;
  EXPECT_LT(outcome.out.size(), whole.size() - 10);
}

TEST_F(Failing, AModelThatDoesNotFitTheRestSaysSo) {
  const WorkerProcess other("--device cpu:memory=2500K -t 1");
  during_decode([&] { victim->send(SIGKILL); });
  EXPECT_TRUE(exits_with(
      generate("-c 80 -ub 8 --rpc-retry 0 -ts 1,1 --rpc", {other.address() + "," + relay.address()}), 1,
      {relay.address(), "does not fit without it"}));
}

TEST_F(Failing, AtTheStartIsAnError) {
  const WorkerProcess healthy;
  const std::string address = victim->address();
  victim->send(SIGSTOP);
  EXPECT_TRUE(exits_with(generate("--rpc-timeout 0.5 --rpc", {address}), 1, {address, "silent for 0.5 s"}));
  victim.reset();
  const Outcome outcome = generate("--device all --rpc", {healthy.address() + "," + address});
  EXPECT_TRUE(exits_with(outcome, 1, {address, "connection refused"}));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Failing, FailsTheRowOfABenchmarkAndNotTheNext) {
  const WorkerProcess successor;
  during_decode([&] {
    relay.redirect(successor.port());
    victim->send(SIGKILL);
  });
  const Outcome outcome = keel(on_model("bench -p 0 -n 64,8 -r 1 -o jsonl --rpc", {relay.address()}));
  EXPECT_TRUE(exits_with(outcome, 1, {relay.address()}));
  const std::vector<std::string_view> rows = split(trim(outcome.out), '\n');
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_TRUE(contains(rows[0], "\"error\"") && contains(rows[0], relay.address())) << rows[0];
  EXPECT_FALSE(contains(rows[1], "\"error\"")) << rows[1];
}

TEST_F(Failing, CtrlCEndsTheWaitForIt) {
  during_decode([&] { victim->send(SIGKILL); });
  Process client(on_model("run -p x -n 100 --ignore-eos --rpc-retry 3600 --rpc", {relay.address()}));
  EXPECT_TRUE(client.logs("trying to reconnect"));
  client.send(SIGINT);
  EXPECT_TRUE(exits_with(client.wait(), 130, {"trying to reconnect"}));
}

TEST_F(Failing, SigtermStopsAWorkerCleanlyWhileItHasClients) {
  during_decode([&] {
    victim->send(SIGTERM);
    EXPECT_TRUE(victim->logs("the worker is stopping"));
  });
  EXPECT_TRUE(exits_with(generate("--rpc-retry 0 --rpc", {relay.address()}), 1, {relay.address()}));
  const Outcome end = victim->wait();
  EXPECT_TRUE(exits_with(end, 0));
  EXPECT_FALSE(contains(end.err, "without waiting")) << end.err;
}

}  // namespace
}  // namespace keel::test
