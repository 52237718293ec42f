// Secrets, TLS, and what a worker shows to other gRPC programs.

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <csignal>

#include "relay.h"
#include "support/sanitizers.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class Access : public CliTest {
 protected:
  Outcome run_on(const std::string& address, const std::string& secret, Arguments more = {}) const {
    more.insert(more.end(), {"--rpc", address});
    return keel(on_model("run -p hello -n 4 --temp 0 -v", more), with_secret(secret));
  }
  static Launch with_secret(const std::string& secret) { return {.environment = {{"KEEL_TOKEN", secret}}}; }

  const std::string right = "correct horse battery staple";
};

TEST_F(Access, TheListOfDevicesSaysHowToAddAWorker) {
  EXPECT_TRUE(contains(output_of({"devices"}), "no worker was named; add some with --rpc HOST:PORT"));
}

TEST_F(Access, NeedsTheRightSecret) {
  WorkerProcess worker("--device cpu -v", {}, with_secret(right));
  const std::string wrong = right + "r";
  const Outcome outcomes[] = {run_on(worker.address(), wrong), run_on(worker.address(), ""),
                              run_on(worker.address(), right)};
  EXPECT_TRUE(exits_with(outcomes[0], 1, {worker.address(), "the secret is wrong"}));
  EXPECT_TRUE(exits_with(outcomes[1], 1, {worker.address(), "needs a secret", "KEEL_TOKEN", "--token-file"}));
  EXPECT_TRUE(exits_with(outcomes[2], 0));
  worker.send(SIGTERM);
  EXPECT_FALSE(contains(worker.wait().err, right));
  for (const Outcome& outcome : outcomes) EXPECT_FALSE(contains(outcome.err + outcome.out, right));
}

TEST_F(Access, AClientWithASecretNeverFallsBackToPlainText) {
  const WorkerProcess worker;
  EXPECT_TRUE(exits_with(run_on(worker.address(), right), 1, {worker.address(), "has no secret"}));
}

TEST_F(Access, ASecretEncryptsTheTraffic) {
  for (const std::string& secret : {std::string(), right}) {
    const WorkerProcess worker("--device cpu", {}, with_secret(secret));
    Relay relay(worker.port());
    relay.record();
    EXPECT_TRUE(exits_with(run_on(relay.address(), secret), 0));
    EXPECT_EQ(contains(relay.transcript(), "blk.1.ffn_up.weight"), secret.empty());
    EXPECT_FALSE(contains(relay.transcript(), right));
  }
}

TEST_F(Access, AWorkerMakesItsTokenFileAndAnyEditorsCopyWorks) {
  const std::string path = folder / "keel.token";
  const WorkerProcess worker("--device cpu --token-file", {path});
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
  const std::string secret(trim(contents_of(path)));
  EXPECT_GE(secret.size(), 32U);
  EXPECT_FALSE(contains(worker.errors_so_far(), secret));

  std::string wide = "\xFF\xFE";
  for (const char letter : secret + "\r\n") wide += {letter, '\0'};
  for (const std::string& copy : {secret, "\xEF\xBB\xBF" + secret + " \r\n", wide})
    EXPECT_TRUE(
        exits_with(run_on(worker.address(), "stale", {"--token-file", folder.write("copy", copy)}), 0));
  EXPECT_TRUE(
      exits_with(run_on(worker.address(), "", {"--token-file", folder.write("copy", "\n")}), 1, {"empty"}));
}

TEST_F(Access, OtherAddressesThanLoopbackNeedProtection) {
  for (const std::string address : {"0.0.0.0:0", "[::]:0"}) {
    EXPECT_TRUE(exits_with(keel({"worker", "--listen", address}), 2, {"needs a secret", "--insecure"}));
    EXPECT_TRUE(exits_with(keel({"worker", "--listen", address}, with_secret("short")), 2,
                           {"16 characters", "--token-file"}));
  }
}

TEST_F(Access, APortInUseIsAnError) {
  const WorkerProcess first;
  EXPECT_TRUE(exits_with(keel({"worker", "--listen", first.address()}), 1, {first.address(), "in use"}));
}

struct Answer {
  grpc::Status status;
  std::string bytes;
};

Answer call(const std::string& address, const std::string& method, const std::string& request,
            std::size_t repeats = 1) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  grpc::CompletionQueue events;
  const std::vector<grpc::Slice> slices(repeats, grpc::Slice(request));
  grpc::ByteBuffer reply;
  Answer answer;
  const auto pending =
      stub.PrepareUnaryCall(&context, method, grpc::ByteBuffer(slices.data(), repeats), &events);
  pending->StartCall();
  pending->Finish(&reply, &answer.status, &answer);
  void* tag = nullptr;
  bool succeeded = false;
  events.Next(&tag, &succeeded);
  if (grpc::Slice whole; reply.DumpToSingleSlice(&whole).ok())
    answer.bytes.assign(whole.begin(), whole.end());
  return answer;
}

TEST_F(Access, AWorkerAnswersHealthChecksAndOutlivesStrangeCalls) {
  const WorkerProcess worker;
  EXPECT_EQ(call(worker.address(), "/no.Such/Method", "").status.error_code(), grpc::UNIMPLEMENTED);
  const std::string session = "/keel.rpc.Worker/Session";
  EXPECT_TRUE(contains(call(worker.address(), session, "not protobuf").bytes, "must begin with a Hello"));
  EXPECT_EQ(call(worker.address(), session, std::string(6 << 20, 'x')).status.error_code(),
            grpc::RESOURCE_EXHAUSTED);

  const std::string health = "/grpc.health.v1.Health/Check";
  const std::string serving = "\x08\x01";
  EXPECT_EQ(call(worker.address(), health, "").bytes, serving);
  EXPECT_EQ(call(worker.address(), health, "\x0a\x0fkeel.rpc.Worker").bytes, serving);
}

TEST_F(Access, AHugeMessageIsDroppedBeforeItIsWhole) {
  const WorkerProcess worker("--device cpu --max-clients 1");
  const std::string health = "/grpc.health.v1.Health/Check";
  EXPECT_FALSE(call(worker.address(), health, std::string(1 << 20, 'x'), 1024).status.ok());
  if (!kSanitized) {
    EXPECT_LT(status_field(worker, "VmHWM"), 400U << 10);
  }
  EXPECT_TRUE(call(worker.address(), health, "").status.ok());
}

}  // namespace
}  // namespace keel::test
