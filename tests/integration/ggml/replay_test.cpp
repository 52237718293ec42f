// What a real llama.cpp has sent, against what ggml's own server has answered.

#include <thread>

#include "base/strings.h"
#include "client.h"
#include "keel/backends/devices.h"
#include "support/cli_fixture.h"
#include "support/engine_helpers.h"
#include "support/sanitizers.h"

namespace keel::test::ggml {
namespace {

void replay(int major, const std::string& name, const Address& address) {
  SCOPED_TRACE(name);
  // ggml rounds more to F16 than Keel does, and with a Q8_0 cache it rounds the queries to 8 bits.
  const double tolerance = name.ends_with("q8_0-cache") ? 2e-3 : 5e-5;
  std::optional<Client> client;
  int tensors = 0;
  for (const auto& [request, expected] : read_recording(major, name)) {
    if (request[0] == kHello) client.emplace(address, false);
    const std::string response = client->call(request[0], request.substr(9));
    ASSERT_EQ(response.size(), expected.size());
    if (request[0] == kGet || request[0] == kGet2d) {
      // A server's share of a sum may be all zeros, which have no relative error.
      EXPECT_LE(response == expected ? 0 : normalized_error(floats_in(response), floats_in(expected)),
                tolerance)
          << "tensor " << tensors;
      ++tensors;
    } else if (request[0] != kDeviceMemory) {
      EXPECT_EQ(response, expected) << "command " << int{request[0]};
    }
  }
  EXPECT_GE(tensors, 4);
}

void replay_all(int major, const char* dialect, std::size_t count) {
  const std::vector<std::string> names = must(list_folder(recordings_folder(major)));
  ASSERT_EQ(names.size(), count);
  for (const char* device :
       {"cpu:threads=2", "hostile:seed=1:decline=0:delay=0", "hostile:seed=2:decline=30:delay=0"}) {
    const Worker worker(device, {}, dialect);
    SCOPED_TRACE(device);
    for (std::size_t i = 0; i < names.size(); i += kThreadSanitized ? 5 : 1)
      replay(major, names[i], worker.address());
    EXPECT_EQ(worker.log().find("disconnected"), std::string::npos) << worker.log();
  }
}

TEST(GgmlReplay, EveryRecordingOfDialect4) { replay_all(4, "ggml-4.0.0", 16); }
TEST(GgmlReplay, EveryRecordingOfDialect10) { replay_all(10, "ggml-10.0.2", 42); }

// No token's choice of experts is so close that rounding could tip it.
TEST(GgmlReplay, ExpertsWithEveryInstructionSet) {
  std::vector<std::string> devices = cpu_variants();
  devices.emplace_back("reference");
  for (const std::string& device : devices) {
    SCOPED_TRACE(device);
    replay(4, "qwen3moe-flash-on", Worker(device).address());
  }
}

TEST(GgmlReplay, OnOpenCl) {
  if (kSanitized) GTEST_SKIP() << "the driver's compiler is slow under a sanitizer";
  if (const Result<Device> device = open_device("opencl"); !device.ok())
    GTEST_SKIP() << device.status().message();
  const Worker worker("opencl:cache=0");
  replay(4, "llama-flash-on", worker.address());
  EXPECT_NE(worker.log().find("of which 0 fall back"), std::string::npos) << worker.log();
  for (const char* name : {"llama-unified", "gemma3-flash-off", "qwen3moe-flash-on"})
    replay(4, name, worker.address());
}

TEST(GgmlReplay, AUnifiedCacheAndRecurrentStatesOnOpenCl) {
  if (kSanitized) GTEST_SKIP() << "the driver's compiler is slow under a sanitizer";
  if (const Result<Device> device = open_device("opencl"); !device.ok())
    GTEST_SKIP() << device.status().message();
  const Worker worker("opencl", {}, "ggml");
  for (const char* name : {"gpt_oss", "qwen35"}) replay(10, name, worker.address());
  for (const std::string log = worker.log(); const std::string_view line : split(log, '\n'))
    EXPECT_TRUE(!line.starts_with("compiled") || contains(line, "of which 0 fall back")) << line;
}

TEST(GgmlReplay, SeveralClientsAtOnce) {
  const Worker worker("cpu:threads=2");
  std::vector<std::jthread> clients;
  for (const char* name : {"llama-flash-on", "phi3-flash-off", "qwen3moe-flash-on"})
    clients.emplace_back([&, name] { replay(4, name, worker.address()); });
}

}  // namespace
}  // namespace keel::test::ggml
