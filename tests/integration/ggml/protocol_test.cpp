// The handshake, the limits, and what a bad request may not do.

#include <fmt/core.h>

#include <cmath>
#include <csignal>
#include <future>

#include "client.h"
#include "support/worker_process.h"

namespace keel::test::ggml {
namespace {

constexpr std::uint64_t kZero = 0;

TEST(GgmlProtocol, EachDialectGreetsWithItsVersionAndNumbersItsOps) {
  for (const auto& [name, attention, gated] : {std::tuple{"ggml-4.0.0", 73, 95},
                                               {"ggml-4.0.1", 74, 96},
                                               {"ggml-4.0.2", 74, 97},
                                               {"ggml-4.0.3", 74, 100},
                                               {"ggml-5.0.0", 74, 100},
                                               {"ggml-5.1.0", 74, 100},
                                               {"ggml-10.0.0", 71, 98}}) {
    const Worker worker("cpu,reference", {}, name);
    const Client client(worker.address(), false);
    const std::string greeting = client.call(kHello, std::string(24, '\1'));
    EXPECT_EQ(fmt::format("ggml-{:d}.{:d}.{:d}", greeting[0], greeting[1], greeting[2]), name);
    EXPECT_EQ(greeting.substr(3), std::string(25, '\0'));
    EXPECT_EQ(client.call(kDeviceCount), packed(2));
    const auto dialect = must(worker::ggml::Dialect::named(name));
    EXPECT_EQ(dialect.op_name(attention), "FLASH_ATTN_EXT");
    EXPECT_EQ(dialect.op_name(gated), "GLU");
    EXPECT_EQ(dialect.op_name(gated + 1), "");
  }
}

TEST(GgmlProtocol, AWrongStartIsNamed) {
  const Worker worker;
  for (const auto& [bytes, reason] :
       {std::pair{std::string("PRI * HTTP/2.0"), "does not speak ggml's protocol"},
        {framed(kHello, ""), "older than 4.0.0"},
        {packed(kHello, std::uint64_t{24} << 56), "other byte order"}}) {
    const Client client(worker.address(), false);
    client.send_raw(bytes);
    EXPECT_TRUE(client.is_dropped());
    EXPECT_TRUE(contains(worker.log(), reason)) << worker.log();
  }
}

using BadRequests = std::vector<std::pair<std::string, std::string>>;

BadRequests bad_commands(const Buffer& buffer) {
  const Tensor tensor = buffer.at(0, {4, 1, 1, 1});
  const auto set = [](const Tensor& to, std::uint64_t offset = 0) {
    return framed(kSet, to.record() + packed(offset, 1.0F));
  };
  Tensor foreign = tensor;
  foreign.buffer += 1;
  Tensor blocks = tensor;
  blocks.type = 8;
  const Tensor cut = buffer.at(0, {1 << 30, 2, 1, 1});
  return {{framed(18, ""), "has no command 18"},
          {framed(kMemset, std::string(313, '\0')), "has no command 17"},
          {framed(kHello, std::string(24, '\0')), "came twice"},
          {framed(kFree, "short"), "takes 8 bytes, not 5"},
          {framed(kFree, packed(buffer.handle, kZero)), "takes 8 bytes, not 16"},
          {framed(kFree, packed(kZero)), "no buffer 0"},
          {framed(kAllocate, packed(1, kZero)), "no number 1"},
          {framed(kRecompute, packed(0)), "has no graph"},
          {packed(kCompute, ~kZero), "a graph has at most"},
          {packed(kSet, ~kZero) + tensor.record() + packed(kZero), "are outside the 16"},
          {set(tensor, 13), "4 bytes at offset 13 are outside"},
          {set(tensor, ~kZero), "are outside"},
          {set(buffer.at(1012, tensor.sizes)), "outside its buffer"},
          {set(buffer.at(-4, tensor.sizes)), "outside its buffer"},
          {set(foreign), "no buffer"},
          {set(buffer.at(0, tensor.sizes, 15)), "does not have ggml's type Q8_K"},
          {set(buffer.at(0, tensor.sizes, 255)), "does not know ggml's type 255"},
          {set(blocks), "not whole blocks"},
          {set(cut), "cut it to 32 bits"},
          {set(tensor.view({4, 1 << 20, 1, 1}, {4, 0, 0, 0}, 0)), "overlap many times"},
          {framed(kGet, tensor.record() + packed(kZero, std::uint64_t{17})), "17 bytes at offset 0"},
          {framed(kCopy, tensor.record() + buffer.at(1020, tensor.sizes).record()), "outside its buffer"}};
}

BadRequests bad_graphs(const Buffer& buffer) {
  const Tensor x = buffer.at(0, {4, 1, 1, 1});
  const Tensor y = buffer.at(64, x.sizes);
  const Tensor index = buffer.at(512, {1, 1, 1, 1}, 26);
  const auto graph = [](const Tensor& node) { return framed(kCompute, graph_payload({node})); };
  const auto one_record = [&](std::uint64_t node, const std::string& record) {
    return framed(kCompute, packed(0, 1, node, 1) + record);
  };
  return {{framed(kCompute, packed(0, 3, 0)), "do not match its size"},
          {framed(kCompute, packed(0, 0, 2) + x.record() + x.record()), "repeats"},
          {one_record(0, x.record()), "no tensor with the id 0"},
          {one_record(1, y.as(kCont, {}).record(1, {7})), "no tensor with the id 7"},
          {graph(y.as(kSine, {x})), "= SIN(): Keel does not have this op"},
          {graph(y.as(kCustom, {x})), "= CUSTOM("},
          {graph(y.as(kFlashAttention + 1, {x, x, x})), "In protocol ggml-4.0.1, it would be FLASH_ATTN_EXT"},
          {graph(y.as(200, {x})), "op 200"},
          {graph(y.as(kAdd, {x})), "its source 1 is missing"},
          {graph(y.as(kAdd, {x, buffer.at(0, {3, 1, 1, 1})})), "does not repeat"},
          {graph(y.as(kCont, {buffer.at(0, {5, 1, 1, 1})})), "wrong size"},
          {graph(y.as(kCont, {Tensor{0, 0, 0, x.sizes, x.strides}})), "no buffer 0"},
          {graph(y.as(kMulMat, {x, x})), "shapes do not match"},
          {graph(y.as(kScale, {x}, NAN)), "not finite"},
          {graph(y.as(kGetRows, {x, index})), "index 9 is outside"},
          {graph(y.as(kSetRows, {x, index})), "index 9 is outside"},
          {graph(buffer.at(64, index.sizes).as(kMulMatId, {x, x, index})), "index 9 is outside"}};
}

TEST(GgmlProtocol, ABadRequestEndsOnlyItsOwnConnection) {
  const Worker worker;
  const Client bystander(worker.address());
  const Buffer kept = bystander.allocate(1024);
  bystander.set(kept.at(0, {1, 1, 1, 1}), {42});
  for (const BadRequests& requests : {bad_commands(kept), bad_graphs(kept)}) {
    for (const auto& [request, reason] : requests) {
      const std::size_t logged = worker.log().size();
      const Client client(worker.address());
      const Buffer own = client.allocate(1024);
      ASSERT_EQ(client.get(own.at(0, {1, 1, 1, 1})), std::vector<float>{0});
      client.set<std::int32_t>(own.at(512, {1, 1, 1, 1}), {9});
      client.send_raw(request);
      EXPECT_TRUE(client.is_dropped()) << reason;
      EXPECT_TRUE(contains(worker.log().substr(logged), reason)) << reason << "\n"
                                                                 << worker.log().substr(logged);
      EXPECT_EQ(worker.device().memory_used(), 0) << reason;
    }
  }
  EXPECT_EQ(bystander.get(kept.at(0, {1, 1, 1, 1})), std::vector<float>{42});
}

TEST(GgmlProtocol, AClientThatGoesOnSendingAfterAFailureIsReleased) {
  const Worker worker;
  const Client client(worker.address());
  const Tensor large = client.allocate(64 << 20).at(0, {16 << 20, 1, 1, 1});
  // The graph takes long enough for the write to fill the connection, and fails at its end.
  const Tensor square = large.view({1024, 1024, 1, 1}, {4, 4096, 4 << 20, 4 << 20}, 0);
  const Tensor product = client.allocate(4 << 20).at(0, square.sizes).as(kMulMat, {square, square});
  const Tensor index = client.allocate(4).at(0, {1, 1, 1, 1}, 26);
  client.set<std::int32_t>(index, {-1});
  const std::string write = framed(kSet, large.record() + packed(kZero) + std::string(64 << 20, '\0'));
  client.compute({product, client.allocate(4096).at(0, {1024, 1, 1, 1}).as(kGetRows, {product, index})});
  EXPECT_THROW(client.send_raw(write), std::runtime_error);
}

TEST(GgmlProtocol, TheOnlyClientMayConnectAgainAtOnce) {
  const Worker worker("cpu:threads=1", {.max_clients = 1});
  for (int i = 0; i < 50; ++i) EXPECT_NE(Client(worker.address()).allocate(1 << 20).handle, 0);
}

TEST(GgmlProtocol, TheOnlyClientWaitsForItsLastConnectionHoweverSlowlyThatEnds) {
  const Worker worker("cpu:threads=1", {.max_clients = 1});
  auto held = worker.hold_log();
  Client(worker.address()).send_raw(std::string(1, '\0'));  // A request that is cut short is logged.
  auto handle = std::async(std::launch::async, [&] { return Client(worker.address()).allocate(64).handle; });
  EXPECT_EQ(handle.wait_for(std::chrono::milliseconds(1500)), std::future_status::timeout);
  held.unlock();
  EXPECT_NE(handle.get(), 0);
}

TEST(GgmlProtocol, BuffersAreRefusedBeyondTheDeviceAndTheQuota) {
  const Worker worker("cpu:memory=10M", {.max_clients = 2, .quota = 6 << 20});
  const Client first(worker.address());
  const Client second(worker.address());
  EXPECT_TRUE(Client(worker.address(), false).is_dropped());
  const Buffer large = first.allocate(5 << 20);
  EXPECT_EQ(first.call(kDeviceMemory, packed(0)), packed(std::uint64_t{1} << 20, std::uint64_t{6} << 20));
  EXPECT_EQ(first.allocate(2 << 20).handle, 0);
  EXPECT_EQ(first.allocate(~kZero).handle, 0);
  EXPECT_EQ(second.allocate(6 << 20).handle, 0);
  first.call(kFree, packed(large.handle));
  EXPECT_NE(second.allocate(6 << 20).handle, 0);
  EXPECT_TRUE(contains(worker.log(), "refused a client: there are 2 already"));
}

TEST(GgmlProgram, TakesTheFlagsOfRpcServerAndStopsWithClientsConnected) {
  WorkerProcess process("--protocol ggml-5.0.0 -H localhost -p 0 -t 1 -d CPU/reference -c");
  const Client client(must(Address::parse(process.address())));
  EXPECT_EQ(client.call(kDeviceCount), packed(2));
  process.send(SIGTERM);
  EXPECT_TRUE(exits_with(process.wait(), 0));
  EXPECT_TRUE(client.is_dropped());
}

TEST(GgmlProgram, NamesTheFlagsThatWouldHelpInItsLog) {
  const WorkerProcess process("--protocol ggml-4.0.0 -d cpu -t 1 --quota 1M --max-clients 1");
  const Address address = must(Address::parse(process.address()));
  {
    const Client client(address);
    EXPECT_EQ(client.allocate(2 << 20).handle, 0);
    EXPECT_TRUE(process.logs("beyond the quota (--quota)"));
    EXPECT_TRUE(Client(address, false).is_dropped());
    EXPECT_TRUE(process.logs("there are 1 already (--max-clients)"));
    const Tensor x = client.allocate(1024).at(0, {4, 1, 1, 1});
    client.compute({x.as(kFlashAttention + 1, {x, x, x})});
    EXPECT_TRUE(process.logs("it would be FLASH_ATTN_EXT (--protocol)"));
  }
  const WorkerProcess other("--protocol ggml-4.0.0 -d cpu -t 1");
  const Client stranger(must(Address::parse(other.address())), false);
  stranger.send_raw("PRI * HTTP/2.0");
  EXPECT_TRUE(other.logs("Keel's own clients need --protocol keel"));
}

TEST(GgmlProgram, SaysWhyAClientMayHaveLeftAfterTheGreeting) {
  const WorkerProcess process("--protocol ggml -d cpu -t 1");
  EXPECT_EQ(
      Client(must(Address::parse(process.address())), false).call(kHello, std::string(24, '\0')).substr(0, 3),
      std::string({10, 0, 2}));
  EXPECT_TRUE(process.logs("its version probably differs from ggml-10.0.2 (--protocol)"));
}

TEST(GgmlProgram, RefusesWhatItCannotProtectOrSpeak) {
  EXPECT_TRUE(exits_with(keel(words("worker --protocol ggml-4.0.0 -d cpu -H 0.0.0.0 -p 0")), 2,
                         {"no secret", "--insecure"}));
  EXPECT_TRUE(exits_with(keel(words("worker --protocol ggml-4.0.0 --token-file x")), 2, {"--protocol keel"}));
  EXPECT_TRUE(exits_with(keel(words("worker --protocol ggml-3.6.0")), 2, {"not supported", "ggml-10.0.2"}));
}

}  // namespace
}  // namespace keel::test::ggml
