#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "backends/remote/settings.h"
#include "rpc/wire/link.h"
#include "rpc/wire/message.h"

namespace keel::remote {

/// A session with a worker. Requests are sent without waiting for replies, which whoever waits takes in
/// order. Any thread may call. Once the worker is lost, every request fails with the same kUnavailable.
class Connection {
 public:
  /// The most requests without a reply. A link must hold that many, so that it always hears heartbeats.
  static constexpr std::size_t kWindow = 32;

  using RequestId = std::uint64_t;
  /// Called on some thread that uses the connection, and must not wait for it. If it throws, it is called
  /// again with that failure, and must not throw then.
  using Handler = std::function<void(const Status& outcome, const rpc::Reply& reply, wire::Bytes payload)>;

  /// Greets the worker. Without a device the session only lists them. A failure does not name the worker.
  static Result<std::unique_ptr<Connection>> open(std::shared_ptr<wire::Link> link, const Settings& settings,
                                                  const std::string& proof, bool with_device);
  /// Waits until the worker has freed everything, or is lost.
  ~Connection();

  const rpc::Welcome& welcome() const { return welcome_; }
  /// For a storage or a program.
  std::uint64_t next_id() { return ++last_id_; }

  /// Waits only for room. After a failure, the handler is not called.
  Result<RequestId> post(const rpc::Request& request, std::span<const wire::Bytes> payload, Handler handler);
  /// Until the handlers of this request and all before it have returned.
  void await(RequestId request_id) noexcept;
  bool is_answered(RequestId request_id) const noexcept { return answered_ >= request_id; }
  /// Posts and waits.
  Result<rpc::Reply> ask(const rpc::Request& request);

  void release(std::uint64_t id) noexcept;
  /// The failure for a reply that makes no sense.
  Status misbehaved() const noexcept;

 private:
  Connection(std::shared_ptr<wire::Link> link, std::string address)
      : link_(std::move(link)), address_(std::move(address)) {}

  /// Called by one thread at a time.
  void take_reply(const Handler& handler) noexcept;
  Status lose(const Status& cause) noexcept;

  std::shared_ptr<wire::Link> link_;
  std::string address_;
  rpc::Welcome welcome_;  ///< Has no session until the worker has agreed.
  std::atomic<std::uint64_t> last_id_ = 0;

  std::mutex sending_;
  RequestId posted_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Handler> handlers_;
  std::atomic<RequestId> answered_ = 0;
  bool taking_ = false;
  Status lost_;  ///< Used by the taker alone.
};

}  // namespace keel::remote
