// The worker, against a client that says whatever it likes.

#include <google/protobuf/text_format.h>

#include <bit>

#include "backends/remote/connection.h"
#include "base/errors.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "os/digest.h"
#include "rpc/wire/limits.h"
#include "rpc/wire/message.h"
#include "support/local_worker.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {
namespace {

rpc::Request request_of(const std::string& text) {
  rpc::Request request;
  if (!google::protobuf::TextFormat::ParseFromString(text, &request)) throw std::runtime_error(text);
  return request;
}

/// Sends requests in protobuf's text format.
class RawClient {
 public:
  explicit RawClient(LocalWorker& worker,
                     const std::string& hello = "oldest_version: 1 newest_version: 1 device: 0")
      : link_(worker.dial()) {
    rpc::Request request = request_of("hello {" + hello + "}");
    request.mutable_hello()->set_big_endian(request.hello().big_endian() !=
                                            (std::endian::native == std::endian::big));
    greeting = ask_bytes(request.SerializeAsString());
  }
  ~RawClient() { static_cast<void>(ask("goodbye {}")); }

  Status ask(const std::string& text, std::string_view bytes = {}) {
    const wire::Bytes part = wire::as_bytes(bytes);
    return ask_bytes(must(wire::encode(request_of(text), {&part, 1})));
  }
  Status ask_bytes(std::string message) {
    link_->send(std::move(message));
    KEEL_ASSIGN(const std::string answer, link_->receive());
    reply.Clear();
    const wire::Bytes bytes = must(wire::decode(answer, reply));
    payload.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return wire::failure_of(reply);
  }

  /// Of F32 values.
  Status allocate(int id, const std::string& shape, Op role = Op::kInput) {
    return ask(fmt::format("allocate {{ id: {} storage {{ type {{ shape: {} }} role: {} }} }}", id, shape,
                           static_cast<int>(role)));
  }
  void tell(std::string message) { link_->send(std::move(message)); }
  void release(int id) { tell(request_of(fmt::format("release {{ id: {} }}", id)).SerializeAsString()); }
  Status write(int id, std::uint64_t offset, std::string_view bytes) {
    return ask(transfer("write", id, offset, bytes.size()), bytes);
  }
  Result<std::string> read(int id, std::uint64_t offset, std::uint64_t size) {
    KEEL_TRY(ask(transfer("read", id, offset, size)));
    return payload;
  }

  Status greeting;
  rpc::Reply reply;
  std::string payload;

 private:
  static std::string transfer(const char* kind, int id, std::uint64_t offset, std::uint64_t size) {
    return fmt::format("batch {{ commands {{ {} {{ region {{ storage: {} offset: {} }} size: {} }} }} }}",
                       kind, id, offset, size);
  }

  std::shared_ptr<wire::Link> link_;
};

/// Storage 1 is a table of 4 rows, 2 holds an index, and 3 a row. Program 4 gathers.
void set_up_gather(RawClient& client) {
  must(client.allocate(1, "[4, 8]"));
  must(client.allocate(2, "1"));
  must(client.allocate(3, "8"));
  must(client.ask(R"(compile { id: 4 graph {
      nodes { op: 0 name: "table" type { shape: [4, 8] } }
      nodes { op: 0 name: "index" type { dtype: 26 shape: 1 } }
      nodes { op: 15 inputs: [0, 1] type { shape: [1, 8] } } outputs: 2 }
    parameters { storage: 1 } parameters { storage: 2 } outputs { storage: 3 } })"));
}

TEST(Release, GetsNoReplyEvenIfItCannotBeParsed) {
  LocalWorker worker;
  RawClient client(worker);
  client.tell(request_of("release { id: 1 }").SerializeAsString() + "\xFF");
  EXPECT_TRUE(client.ask("ping {}").ok());
  EXPECT_EQ(client.reply.serial(), 2U);  // After the greeting.
}

TEST(Greeting, AMismatchNamesBothVersions) {
  LocalWorker worker;
  EXPECT_TRUE(fails_with(RawClient(worker, "oldest_version: 7 newest_version: 9").greeting,
                         StatusCode::kUnsupported, {"client speaks protocol version 9", "worker version 1"}));
  const RawClient newer(worker, "oldest_version: 1 newest_version: 9");
  EXPECT_EQ(newer.reply.welcome().version(), 1U);

  worker.tamper = [](std::string& message) {
    rpc::Reply reply;
    reply.mutable_welcome()->set_version(4);
    message = reply.SerializeAsString();
  };
  EXPECT_TRUE(fails_with(worker.open(), StatusCode::kUnsupported, {"version 4", "client version 1"}));
}

TEST(Greeting, WithoutTheProofTellsAndServesNothing) {
  LocalWorker worker(LocalWorker::serving("cpu:threads=1"), "proof");
  const std::string hello = "oldest_version: 1 newest_version: 1 device: 0 ";
  for (const std::string proof : {"", "proo", "prooF", "proofs"}) {
    RawClient client(worker, hello + "proof: '" + proof + "'");
    EXPECT_TRUE(fails_with(client.greeting, StatusCode::kPermissionDenied));
    EXPECT_FALSE(client.reply.has_welcome());
    EXPECT_TRUE(fails_with(client.ask("ping {}"), StatusCode::kUnavailable));
  }
  EXPECT_TRUE(is_ok(RawClient(worker, hello + "proof: 'proof'").greeting));
}

TEST(Requests, OfTheOtherByteOrderAreConvertedEvenInPartsOfValues) {
  LocalWorker worker;
  RawClient client(worker, "newest_version: 1 device: 0 big_endian: true");
  set_up_gather(client);
  const auto transfer = [&](const char* kind, int id, const std::string& where, std::string_view bytes = {}) {
    return client.ask(
        fmt::format("batch {{ commands {{ {} {{ region {{ storage: {} {} }} }} }}", kind, id, where), bytes);
  };
  std::string index(4, 0);
  index[std::endian::native == std::endian::little ? 3 : 0] = 1;
  must(transfer("write", 2, "} size: 4 dtype: 26", index));
  must(client.ask("fill { region { storage: 1 offset: 32 } size: 8 }", "abcdefgh"));
  must(transfer("write", 1, "offset: 35 } size: 2 within_block: 3", "DE"));
  must(client.allocate(5, "65536"));
  must(client.ask("batch { commands { run { program: 4 workspace { storage: 5 } } } }"));
  must(transfer("read", 3, "offset: 1 } size: 6 within_block: 1"));
  EXPECT_EQ(client.payload, "bcDEfg");
  must(transfer("read", 3, "} size: 4 dtype: 1"));  // As two F16.
  EXPECT_EQ(client.payload, "cDab");
  EXPECT_TRUE(fails_with(transfer("read", 3, "} size: 4 within_block: 1"), kInvalid, {"into a block"}));
  EXPECT_TRUE(
      fails_with(transfer("read", 3, "offset: 8 } size: 4 within_block: 4"), kInvalid, {"into a block"}));
  EXPECT_TRUE(fails_with(transfer("read", 3, "} size: 4 dtype: 12"), StatusCode::kOutOfRange));
  EXPECT_TRUE(fails_with(transfer("read", 3, "} size: 4 dtype: 99"), StatusCode::kUnsupported, {"type 99"}));
}

TEST(Greeting, RefusesAnAbsentDevice) {
  LocalWorker worker;
  EXPECT_TRUE(fails_with(RawClient(worker, "newest_version: 1 device: 1").greeting, StatusCode::kNotFound));
}

TEST(Requests, ABadOneEndsItselfAndNothingElse) {
  LocalWorker worker;
  RawClient client(worker);
  set_up_gather(client);
  must(client.write(1, 0, "kept"));
  const std::string input = "nodes { name: 'x' type { shape: [4, 8] } }";
  const std::string scaled = input + "nodes { op: 9 inputs: 0 type { shape: [4, 8] } } outputs: 1";
  const auto command = [](const std::string& text) { return "batch { commands { " + text + " } }"; };
  const std::pair<std::string, std::string_view> cases[] = {
      {"hello {}", "begun already"},
      {"allocate { id: 1 storage { type { shape: 1 } } }", "not free"},
      {"allocate { id: 4 storage { type { shape: 1 } } }", "not free"},
      {"allocate { storage { type { shape: 1 } } }", "not free"},
      {"allocate { id: 9 storage { type { dtype: 999 shape: 1 } } }", "unknown tensor type"},
      {"allocate { id: 9 storage { type { shape: -1 } } }", "-1"},
      {"allocate { id: 9 storage { type { shape: [1, 1, 1, 1, 1, 1, 1, 1, 1] } } }", ""},
      {"allocate { id: 9 storage { type { shape: [4294967296, 4294967296] } } }", ""},
      {"allocate { id: 9 storage { type { shape: [1048576, 1048576] } } }", "free of"},
      {"allocate { id: 9 storage { type { dtype: 2 shape: 33 } } }", "33"},
      {"allocate { id: 9 storage { type { shape: 1 } role: 14 } }", ""},
      {"measure { type { shape: 1 } uses { op: 70000 } }", "unknown op"},
      {"query { nodes { op: 999 type { shape: 1 } } }", "unknown op"},
      {"query { " + input + " nodes { op: 7 inputs: 0 type { shape: [4, 8] } } outputs: 1 }",
       "takes 2 operands"},
      {"query { " + input + " nodes { op: 9 inputs: 1 type { shape: [4, 8] } } outputs: 1 }", ""},
      {"query { " + input + " nodes { op: 9 inputs: -5 type { shape: [4, 8] } } outputs: 1 }", ""},
      {"query { " + input + " nodes { op: 9 inputs: 0 type { shape: [4, 9] } } outputs: 1 }", "node 1 gives"},
      {"query { " + input + " nodes { op: 10 inputs: 0 activation: 77 type { shape: [4, 8] } } outputs: 1 }",
       ""},
      {"query { " + input + " nodes { op: 4 inputs: 0 begin: 3 type { shape: [2, 8] } } outputs: 1 }", ""},
      {"query { nodes { name: 'x' extent: 3 type { shape: 4 } } }", ""},
      {"query { " + scaled + " outputs: 50 }", ""},
      {"compile { id: 9 graph { " + scaled + " } parameters { storage: 1 } }", "0 regions"},
      {"compile { id: 9 graph { " + scaled + " } parameters { storage: 1 } outputs { storage: 1 } }",
       "overlap"},
      {"compile { id: 9 graph { " + scaled + " } parameters { storage: 1 } outputs { storage: 3 } }", ""},
      {"fill { region { storage: 1 } size: 4 }", "not 4"},
      {"fill { region { storage: 1 } digest: 'short' }", "32 bytes"},
      {command(""), "unknown command"},
      {command("write { region { storage: 1 } size: 4 }"), "left in the payload"},
      {command("read { region { storage: 1 offset: 126 } size: 4 }"), ""},
      {command("read { region { storage: 1 offset: 18446744073709551615 } size: 4 }"), ""},
      {command("read { region { storage: 1 } size: 18446744073709551615 }"), "at most"},
      {command("read { region { storage: 4 } size: 1 }"), "no storage 4"},
      {command("copy { source { storage: 1 } destination { storage: 3 } size: 64 }"), ""},
      {command("copy { source { storage: 1 } destination { storage: 1 offset: 4 } size: 8 }"), "overlap"},
      {command("run { program: 1 }"), "no program 1"},
      {command("run { program: 4 live: 5 }"), ""},
  };
  for (const auto& [text, phrase] : cases) {
    const Status outcome = client.ask(text);
    EXPECT_FALSE(outcome.ok() || outcome.code() == StatusCode::kInternal)
        << text << ": " << outcome.message();
    EXPECT_NE(outcome.message().find(phrase), std::string::npos) << text << ": " << outcome.message();
    ASSERT_EQ(must(client.read(1, 0, 4)), "kept") << text;
  }
  EXPECT_TRUE(fails_with(client.ask_bytes("\xff\xff"), StatusCode::kBadData, {"not valid protobuf"}));
  EXPECT_TRUE(fails_with(client.ask_bytes("\xf8\x07\x01"), StatusCode::kUnsupported, {"unknown request"}));
  EXPECT_TRUE(is_ok(client.ask("ping {}")));
}

TEST(Requests, BeyondAStatedLimitAreRefused) {
  LocalWorker worker;
  RawClient client(worker);
  const auto refuses = [&](int count, const std::function<void(rpc::Request&)>& add,
                           std::string_view phrase) {
    rpc::Request request;
    for (int i = 0; i < count; ++i) add(request);
    return fails_with(client.ask_bytes(request.SerializeAsString()), StatusCode::kOutOfRange, {phrase});
  };
  const auto add_node = [](rpc::Request& request) { request.mutable_query()->add_nodes(); };
  EXPECT_TRUE(refuses(wire::kMaxNodes + 1, add_node, "limit of 32768"));
  EXPECT_TRUE(refuses(wire::kMaxFields, add_node, "at most 524288 fields"));
  EXPECT_TRUE(refuses(
      wire::kMaxCommands + 1, [](rpc::Request& request) { request.mutable_batch()->add_commands(); },
      "1024"));
  for (const std::size_t size : {wire::kMaxPayloadBytes + 1, wire::kMaxMessageBytes + 1})
    EXPECT_TRUE(refuses(
        1, [&](rpc::Request& request) { request.mutable_payload()->resize(size); }, "limit"));
}

TEST(Requests, AnIndexIsCheckedWhenItIsUsed) {
  for (const char* device : {"cpu:threads=1", "hostile"}) {
    LocalWorker worker(device);
    RawClient client(worker);
    set_up_gather(client);
    must(client.allocate(5, "65536"));
    for (const std::int32_t index : {4, -1, INT32_MAX, INT32_MIN, 3}) {
      must(client.write(2, 0, {reinterpret_cast<const char*>(&index), sizeof index}));
      const Status ran = client.ask("batch { commands { run { program: 4 workspace { storage: 5 } } } }");
      EXPECT_EQ(ran.code(), index == 3 ? StatusCode::kOk : StatusCode::kOutOfRange) << ran.message();
    }
  }
}

TEST(Requests, APartialWriteTouchesOnlyTheBytesSent) {
  for (const char* device : {"cpu:threads=1", "hostile"}) {
    LocalWorker worker(device);
    RawClient client(worker);
    must(
        client.ask("allocate { id: 1 storage { type { dtype: 2 shape: [40, 64] } role: 1 uses { op: 14 "
                   "operand: 1 } } }"));
    std::string expected;
    for (int i = 0; i < 40 * 36; ++i) expected += static_cast<char>(i % 59);
    must(client.write(1, 0, expected));
    must(client.write(1, 571, "abcdefg"));
    EXPECT_EQ(must(client.read(1, 0, expected.size())), expected.replace(571, 7, "abcdefg")) << device;
  }
}

TEST(Isolation, IdsMeanNothingToAnotherClient) {
  LocalWorker worker;
  RawClient owner(worker);
  RawClient stranger(worker);
  set_up_gather(owner);
  must(owner.write(1, 0, "mine"));
  EXPECT_TRUE(fails_with(stranger.read(1, 0, 4), StatusCode::kNotFound));
  EXPECT_TRUE(fails_with(stranger.ask("batch { commands { run { program: 4 } } }"), StatusCode::kNotFound));
  stranger.release(1);
  must(stranger.allocate(1, "[4, 8]"));
  EXPECT_EQ(must(stranger.read(1, 0, 4)), std::string(4, '\0'));
  EXPECT_TRUE(
      is_ok(RawClient(worker, "newest_version: 1 replaces: '' replaces: '0123456789abcdef'").greeting));
  EXPECT_EQ(must(owner.read(1, 0, 4)), "mine");
}

TEST(Isolation, NewStorageHoldsNothingOfAnEarlierClient) {
  for (const char* device : {"cpu:threads=1", "hostile"}) {
    LocalWorker worker(device);
    const RawClient resident(worker);
    for (const Op role : {Op::kInput, Op::kWeight, Op::kState}) {
      for (const int rows : {3, 300, 3000}) {
        const std::size_t size = rows * 256 * sizeof(float);
        for (int turn = 0; turn < 2; ++turn) {
          RawClient client(worker);
          must(client.allocate(1, fmt::format("[{}, 256]", rows), role));
          EXPECT_TRUE(must(client.read(1, 0, size)) == std::string(size, '\0')) << device << " " << rows;
          must(client.write(1, 0, std::string(size, 's')));
        }
      }
    }
  }
}

TEST(Isolation, AQuotaIsForEachClientAndCountsWhatProgramsKeep) {
  worker::Options options = LocalWorker::serving("cpu:threads=1");
  options.quota = 4096;
  LocalWorker worker(options);
  RawClient client(worker);
  EXPECT_EQ(client.reply.welcome().devices(0).memory_limit(), 4096U);
  set_up_gather(client);
  for (const int id : {1, 2, 3}) client.release(id);
  const Status refused = client.allocate(5, "1024");
  EXPECT_TRUE(fails_with(refused, StatusCode::kOutOfMemory, {"quota of 4", "Raise the worker's quota."}));
  EXPECT_EQ(refused.cause(), Cause::kQuotaExceeded);
  EXPECT_TRUE(is_ok(RawClient(worker).allocate(5, "1024")));
  client.release(4);
  EXPECT_TRUE(is_ok(client.allocate(5, "1024")));
}

TEST(Departure, IsLoggedOnlyOnceTheMemoryIsFree) {
  LocalWorker worker("cpu:threads=1:memory=1M");
  const auto free_bytes = [&] {
    return RawClient(worker, "newest_version: 1").reply.welcome().devices(0).memory_limit();
  };
  std::vector<std::uint64_t> free_when_logged;
  const RawClient resident(worker);  // Keeps the device, and its budget, open.
  const std::uint64_t before = free_bytes();
  set_log_sink([&](LogLevel, std::string_view line) {
    if (line.find("held up to") != std::string_view::npos) free_when_logged.push_back(free_bytes());
  });
  {
    RawClient client(worker);
    EXPECT_TRUE(is_ok(client.allocate(1, "4096")));
    EXPECT_LT(free_bytes(), before);
  }
  set_log_sink({});
  EXPECT_EQ(free_when_logged, std::vector{before});
}

TEST(Isolation, TheCacheTakesAndGivesWeightsOnly) {
  const TempDir folder;
  worker::Options options = LocalWorker::serving("cpu:threads=1");
  options.cache_folder = folder.path();
  LocalWorker worker(options);
  RawClient client(worker);
  const auto is_served = [&](int id, std::string_view piece) {
    rpc::Request request = request_of(fmt::format("fill {{ region {{ storage: {} }} size: 4 }}", id));
    request.mutable_fill()->set_digest(must(sha256(wire::as_bytes(piece))));
    must(client.ask_bytes(request.SerializeAsString()));
    return !client.reply.missing();
  };
  must(client.allocate(1, "1", Op::kWeight));
  must(client.allocate(2, "1", Op::kState));
  must(client.ask("fill { region { storage: 2 } size: 4 }", "chat"));
  must(client.ask("fill { region { storage: 1 } size: 4 }", "wght"));
  must(client.write(1, 0, "late"));
  EXPECT_FALSE(is_served(1, "chat") || is_served(1, "late") || is_served(2, "wght"));
  EXPECT_TRUE(is_served(1, "wght"));
  EXPECT_EQ(must(client.read(1, 0, 4)), "wght");
}

}  // namespace
}  // namespace keel::test
