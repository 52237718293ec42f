#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "rpc/wire/link.h"
#include "rpc/worker/service.h"

namespace keel::test {

/// A worker in this process, whose messages pass through memory. All but gRPC is the real thing, and so
/// ThreadSanitizer can follow it. It must outlive its links and devices.
class LocalWorker {
 public:
  explicit LocalWorker(const worker::Options& options, const std::string& proof = {});
  explicit LocalWorker(const std::string& device = "cpu:threads=1") : LocalWorker(serving(device)) {}
  ~LocalWorker();

  static worker::Options serving(const std::string& device);

  /// A connection that has not been greeted.
  std::shared_ptr<wire::Link> dial();
  Result<Device> open(wire::Seconds timeout = wire::Seconds(300));

  /// From now on, the present connections carry nothing, and neither end is told.
  void mute();
  /// Sets the time limit of the present clients.
  void set_timeout(wire::Seconds timeout);
  /// Clients see the present connections break, and the worker does not.
  void cut_at_the_clients();

  /// What clients have sent since the last call.
  std::vector<std::string> take_requests();
  std::atomic<bool> records = false;
  std::atomic<bool> accepts = true;
  /// Changes each reply on its way. Set it while nothing is under way.
  std::function<void(std::string&)> tamper;

 private:
  class End;
  void post(std::function<void()> task);
  void carry();
  std::vector<std::shared_ptr<End>> client_ends();

  std::unique_ptr<worker::Service> service_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::shared_ptr<End>> ends_;
  std::vector<std::string> requests_;
  bool stopping_ = false;
  std::thread carrier_;
};

}  // namespace keel::test
