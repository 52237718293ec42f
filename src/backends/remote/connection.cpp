#include "backends/remote/connection.h"

#include <bit>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "rpc/wire/limits.h"

namespace keel::remote {
namespace {

/// The sessions that this process has lost. A worker that was only cut off still holds their memory.
class LostSessions {
 public:
  void add(const std::string& address, const std::string& session) {
    const std::lock_guard lock(mutex_);
    if (sessions_.size() == wire::kMaxReplaced) sessions_.pop_front();
    sessions_.emplace_back(address, session);
  }
  void list(const std::string& address, rpc::Hello& hello) {
    const std::lock_guard lock(mutex_);
    for (const auto& [worker, session] : sessions_) {
      if (worker == address) hello.add_replaces(session);
    }
  }

 private:
  std::mutex mutex_;
  std::deque<std::pair<std::string, std::string>> sessions_;
};

LostSessions& lost_sessions() {
  static const NoDestructor<LostSessions> sessions;
  return *sessions;
}

}  // namespace

Result<std::unique_ptr<Connection>> Connection::open(std::shared_ptr<wire::Link> link,
                                                     const Settings& settings, const std::string& proof,
                                                     bool with_device) {
  link->set_timeout(settings.timeout);
  std::unique_ptr<Connection> connection(new Connection(std::move(link), settings.address.text()));
  rpc::Request request;
  rpc::Hello& hello = *request.mutable_hello();
  hello.set_oldest_version(wire::kOldestVersion);
  hello.set_newest_version(wire::kNewestVersion);
  hello.set_proof(proof);
  hello.set_big_endian(std::endian::native == std::endian::big);
  if (with_device) hello.set_device(settings.device);
  hello.set_heartbeat_milliseconds(static_cast<std::uint32_t>(settings.timeout.count() * 1000 / 4));
  lost_sessions().list(connection->address_, hello);

  KEEL_ASSIGN(std::string greeting, wire::encode(request));
  connection->link_->send(std::move(greeting));
  KEEL_ASSIGN(const std::string answer, connection->link_->receive());
  rpc::Reply reply;
  KEEL_TRY(wire::decode(answer, reply).status());
  KEEL_TRY(wire::failure_of(reply));
  const rpc::Welcome& welcome = reply.welcome();
  if (welcome.version() < wire::kOldestVersion || welcome.version() > wire::kNewestVersion) {
    return error(StatusCode::kUnsupported,
                 "it speaks protocol version {}, and this client version {}. Upgrade the older one.",
                 welcome.version(), wire::kNewestVersion);
  }
  constexpr std::size_t kLongestSession = 32;
  if (with_device && (welcome.devices_size() != 1 || welcome.session().size() > kLongestSession))
    return Status(StatusCode::kBadData, "its greeting makes no sense");
  connection->welcome_ = welcome;
  connection->answered_ = connection->posted_ = 1;
  return connection;
}

Connection::~Connection() {
  if (!welcome_.session().empty()) {
    static_cast<void>(guarded([&] {
      rpc::Request request;
      request.mutable_goodbye();
      return ask(request).status();
    }));
  }
  link_->cancel({StatusCode::kUnavailable, {}});
}

Result<Connection::RequestId> Connection::post(const rpc::Request& request,
                                               std::span<const wire::Bytes> payload, Handler handler) {
  KEEL_ASSIGN(std::string message, wire::encode(request, payload));
  const std::lock_guard sending(sending_);
  if (posted_ >= kWindow) await(posted_ - kWindow + 1);
  {
    const std::lock_guard lock(mutex_);
    handlers_.push_back(std::move(handler));
  }
  link_->send(std::move(message));  // If this fails, so does taking the reply.
  return ++posted_;
}

void Connection::await(RequestId request_id) noexcept {
  std::unique_lock lock(mutex_);
  while (answered_ < request_id) {
    if (taking_) {
      changed_.wait(lock);
      continue;
    }
    taking_ = true;
    const Handler handler = std::move(handlers_.front());
    handlers_.pop_front();
    lock.unlock();
    take_reply(handler);
    lock.lock();
    ++answered_;
    taking_ = false;
    changed_.notify_all();
  }
}

void Connection::take_reply(const Handler& handler) noexcept {
  const Status taken = guarded([&]() -> Status {
    KEEL_TRY(lost_);
    const Result<std::string> message = link_->receive();
    if (!message.ok()) return lose(message.status());
    rpc::Reply reply;
    const Result<wire::Bytes> payload = wire::decode(*message, reply);
    if (!payload.ok() || reply.serial() != answered_ + 1)
      return lose({StatusCode::kBadData, "its reply makes no sense"});
    handler(wire::failure_of(reply).within(address_), reply, *payload);
    return {};
  });
  if (!taken.ok()) handler(taken, rpc::Reply::default_instance(), {});
}

Status Connection::lose(const Status& cause) noexcept {
  lost_ = error(StatusCode::kUnavailable, "lost the worker at {}: {}", address_, cause.message());
  link_->cancel(lost_);
  static_cast<void>(guarded([&] {
    lost_sessions().add(address_, welcome_.session());
    return Status();
  }));
  return lost_;
}

Result<rpc::Reply> Connection::ask(const rpc::Request& request) {
  Status failure;
  rpc::Reply answer;
  KEEL_ASSIGN(const RequestId request_id,
              post(request, {}, [&](const Status& outcome, const rpc::Reply& reply, wire::Bytes) {
                failure = outcome;
                if (outcome.ok()) answer = reply;
              }));
  await(request_id);
  KEEL_TRY(failure);
  return answer;
}

void Connection::release(std::uint64_t id) noexcept {
  // Without memory for the message, the worker frees it when the session ends.
  static_cast<void>(guarded([&]() -> Status {
    rpc::Request request;
    request.mutable_release()->set_id(id);
    KEEL_ASSIGN(std::string message, wire::encode(request));
    link_->send(std::move(message));
    return {};
  }));
}

Status Connection::misbehaved() const noexcept {
  return error(StatusCode::kBadData, "{}: the worker's reply makes no sense", address_);
}

}  // namespace keel::remote
