// A message must not wait for word from its receiver, which on a real network takes a round trip.

#include <chrono>
#include <thread>

#include "keel/backends/devices.h"
#include "keel/backends/remote.h"
#include "relay.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class RoundTrips : public ::testing::Test {
 protected:
  /// The logits of the largest vocabularies, and a piece of an upload.
  static constexpr std::size_t kBytes = std::size_t{1} << 20;

  /// Once the message is under way, nothing passes the other way until all of it has.
  void expect_no_waiting(Relay::Direction forwards, Relay::Direction backwards) {
    const auto is_through = [=, this, end = relay.bytes(forwards) + kBytes] {
      return relay.bytes(forwards) >= end;
    };
    relay.after(forwards, 16 << 10, [=, this] {
      relay.after(backwards, 0, [=] {
        for (int tries = 0; tries < 3000 && !is_through(); ++tries)
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
        EXPECT_TRUE(is_through());
      });
    });
  }

  const WorkerProcess worker;
  Relay relay{worker.port()};
  const Device device =
      must(open_device(must(list_remote_devices({&relay.address(), 1}, {.timeout_seconds = 60}))[0].spec));
  const Tensor tensor = must(device.allocate({.type = {DType::kF32, {kBytes / sizeof(float)}}}));
  const HostBuffer bytes = must(HostBuffer::allocate(kBytes));
  Queue queue = must(device.make_queue());
};

TEST_F(RoundTrips, ALongReplyTakesNoneOfItsOwn) {
  expect_no_waiting(Relay::kToClient, Relay::kToWorker);
  EXPECT_TRUE(is_ok(queue.read(tensor, 0, bytes).wait()));
}

TEST_F(RoundTrips, ALongRequestTakesNoneOfItsOwn) {
  expect_no_waiting(Relay::kToWorker, Relay::kToClient);
  EXPECT_TRUE(is_ok(queue.write(tensor, 0, bytes).wait()));
}

}  // namespace
}  // namespace keel::test
