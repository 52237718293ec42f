// What a real llama.cpp has sent, against what ggml's own server has answered.

#include <thread>

#include "client.h"
#include "keel/backends/devices.h"
#include "support/engine_helpers.h"
#include "support/sanitizers.h"

namespace keel::test::ggml {
namespace {

void replay(const std::string& name, const Address& address) {
  SCOPED_TRACE(name);
  // ggml rounds more to F16 than Keel does, and with a Q8_0 cache it rounds the queries to 8 bits.
  const double tolerance = name.ends_with("q8_0-cache") ? 2e-3 : 5e-5;
  std::optional<Client> client;
  int tensors = 0;
  for (const auto& [request, expected] : read_recording(name)) {
    if (request[0] == kHello) client.emplace(address, false);
    const std::string response = client->call(request[0], request.substr(9));
    ASSERT_EQ(response.size(), expected.size());
    if (request[0] == kGet) {
      EXPECT_LE(normalized_error(floats_in(response), floats_in(expected)), tolerance)
          << "tensor " << tensors;
      ++tensors;
    } else if (request[0] != kDeviceMemory) {
      EXPECT_EQ(response, expected) << "command " << int{request[0]};
    }
  }
  EXPECT_GE(tensors, 4);
}

TEST(GgmlReplay, EveryRecordingOnTheCpuAndOnHostileDevices) {
  const std::vector<std::string> names = must(list_folder(recordings_folder()));
  ASSERT_EQ(names.size(), 7 * 2 + 2);
  for (const char* device :
       {"cpu:threads=2", "hostile:seed=1:decline=0:delay=0", "hostile:seed=2:decline=30:delay=0"}) {
    const Worker worker(device);
    SCOPED_TRACE(device);
    for (std::size_t i = 0; i < names.size(); i += kThreadSanitized ? 5 : 1)
      replay(names[i], worker.address());
    EXPECT_EQ(worker.log().find("disconnected"), std::string::npos) << worker.log();
  }
}

// No token's choice of experts is so close that rounding could tip it.
TEST(GgmlReplay, ExpertsWithEveryInstructionSet) {
  std::vector<std::string> devices = cpu_variants();
  devices.emplace_back("reference");
  for (const std::string& device : devices) {
    SCOPED_TRACE(device);
    replay("qwen3moe-flash-on", Worker(device).address());
  }
}

TEST(GgmlReplay, OnOpenCl) {
  if (kSanitized) GTEST_SKIP() << "the driver's compiler is slow under a sanitizer";
  if (const Result<Device> device = open_device("opencl"); !device.ok())
    GTEST_SKIP() << device.status().message();
  const Worker worker("opencl:cache=0");
  replay("llama-flash-on", worker.address());
  EXPECT_NE(worker.log().find("of which 0 fall back"), std::string::npos) << worker.log();
  for (const char* name : {"llama-unified", "gemma3-flash-off", "qwen3moe-flash-on"})
    replay(name, worker.address());
}

TEST(GgmlReplay, SeveralClientsAtOnce) {
  const Worker worker("cpu:threads=2");
  std::vector<std::jthread> clients;
  for (const char* name : {"llama-flash-on", "phi3-flash-off", "qwen3moe-flash-on"})
    clients.emplace_back([&, name] { replay(name, worker.address()); });
}

}  // namespace
}  // namespace keel::test::ggml
