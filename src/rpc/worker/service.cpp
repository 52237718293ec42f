#include "rpc/worker/service.h"

#include <algorithm>
#include <bit>

#include "base/strings.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "os/process.h"
#include "os/threads.h"
#include "rpc/wire/credentials.h"
#include "rpc/wire/limits.h"
#include "rpc/worker/session.h"

namespace keel::worker {
namespace {

constexpr std::size_t kNameBytes = 16;

Status send_reply(wire::Link& link, const rpc::Reply& reply, wire::Bytes payload = {}) {
  KEEL_ASSIGN(std::string message, wire::encode(reply, {&payload, 1}));
  if (link.send(std::move(message))) return {};
  KEEL_TRY(link.cause_of_end());
  return {StatusCode::kUnavailable, "it disconnected"};
}

Result<rpc::Hello> receive_hello(wire::Link& link) {
  link.set_deadline(Service::kGreetingTime);
  KEEL_ASSIGN(const std::string message, link.receive());
  link.set_deadline({});
  rpc::Request request;
  if (message.size() > wire::kMaxHelloBytes || !wire::decode(message, request).ok() || !request.has_hello())
    return error(kInvalid, "a session must begin with a Hello of at most {} bytes", wire::kMaxHelloBytes);
  return request.hello();
}

/// Until the client leaves. Succeeds if it says goodbye, which is left unanswered.
Status answer_requests(wire::Link& link, Session& session, std::uint64_t& serial, std::uint64_t& received) {
  for (;;) {
    if (session.last_kind() == rpc::Request::kBatch) link.expect_soon();
    KEEL_ASSIGN(const std::string message, link.receive());
    received += message.size();
    rpc::Reply reply;
    const wire::Bytes payload = session.handle(message, reply);
    if (session.last_kind() == rpc::Request::kGoodbye) return {};
    if (session.last_kind() == rpc::Request::kRelease) continue;
    reply.set_serial(++serial);
    KEEL_TRY(send_reply(link, reply, payload));
  }
}

}  // namespace

Service::Service(const Options& options, std::string proof, std::string instance)
    : max_clients_(static_cast<std::size_t>(options.max_clients)),
      quota_(options.quota),
      proof_(std::move(proof)),
      devices_(options, std::move(instance)) {
  if (!options.cache_folder.empty()) cache_.emplace(options.cache_folder, options.cache_bytes);
}

Result<std::unique_ptr<Service>> Service::create(const Options& options, std::string proof) {
  KEEL_ASSIGN(const std::string instance, wire::random_bytes(kNameBytes));
  std::unique_ptr<Service> service(new Service(options, std::move(proof), to_hex(instance)));
  for (std::size_t position = 0; position < service->devices_.size(); ++position) {
    KEEL_ASSIGN(const auto device, service->devices_.share(position));
    log_message(LogLevel::kInfo,
                fmt::format("serving {} ({}), with {} free", device->info().name, device->info().description,
                            format_bytes(device->memory_free())));
  }
  if (const Status ready = service->cache_ ? service->cache_->prepare() : Status(); !ready.ok())
    log_message(LogLevel::kWarning, ready.within("caching is off for now").message());
  return service;
}

void Service::admit(const std::shared_ptr<wire::Link>& link, const std::string& peer) noexcept {
  const Status admitted = guarded([&]() -> Status {
    const std::lock_guard lock(mutex_);
    connections_.remove_if([](Connection& connection) {
      if (!connection.link && connection.thread.joinable()) connection.thread.join();
      return !connection.link;
    });
    if (stopping_) return {StatusCode::kUnavailable, "the worker is stopping"};
    if (connections_.size() >= max_clients_ + kMaxUnauthenticated)
      return error(StatusCode::kUnavailable, "the worker is at its limit of {} connections",
                   connections_.size());
    Connection& connection = connections_.emplace_back(Connection{nullptr, peer});
    KEEL_ASSIGN(connection.thread, start_thread([this, &connection] { serve(connection); }));
    connection.link = link;
    return {};
  });
  if (!admitted.ok()) link->close(admitted);
}

bool Service::tick() noexcept {
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (const Connection& connection : connections_) {
    if (connection.link) connection.link->tick();
    any = any || connection.link;
  }
  return any;
}

void Service::stop() noexcept {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  for (const Connection& connection : connections_) {
    if (connection.link) connection.link->cancel({StatusCode::kUnavailable, "the worker is stopping"});
  }
  std::list<Connection> leaving;
  leaving.splice(leaving.end(), connections_);
  session_closed_.notify_all();
  lock.unlock();
  for (Connection& connection : leaving) {
    if (connection.thread.joinable()) connection.thread.join();
  }
}

void Service::serve(Connection& connection) noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<wire::Link> link = connection.link;
  lock.unlock();
  const Status outcome = guarded([&] { return handle_connection(connection, *link); });
  close_session(connection);
  link->close(outcome);
  release_free_memory();
  lock.lock();
  connection.link = nullptr;
}

Status Service::handle_connection(Connection& connection, wire::Link& link) {
  rpc::Reply greeting;
  greeting.set_serial(1);
  std::string closing_line;
  const Result<rpc::Reply> last = guarded([&]() -> Result<rpc::Reply> {
    KEEL_ASSIGN(const rpc::Hello hello, receive_hello(link));
    KEEL_TRY(check(hello));
    link.set_heartbeat(wire::Seconds(hello.heartbeat_milliseconds() / 1000.0));
    for (const std::string& session : hello.replaces()) evict(session);
    rpc::Welcome& welcome = *greeting.mutable_welcome();
    welcome.set_version(std::min(hello.newest_version(), wire::kNewestVersion));
    welcome.set_caches(cache_.has_value());
    if (hello.has_device()) return run_session(connection, link, hello, greeting, closing_line);
    for (std::size_t position = 0; position < devices_.size(); ++position) {
      KEEL_ASSIGN(const auto device, devices_.share(position));
      devices_.describe(*device, *welcome.add_devices());
    }
    return greeting;
  });
  close_session(connection);
  // Whoever reads this line may count on the client's memory and place being free.
  if (!closing_line.empty()) log_message(LogLevel::kInfo, closing_line);
  if (last.ok()) return last->serial() == 0 ? Status() : send_reply(link, *last);
  log_failure(LogLevel::kWarning, last.status().within("refused " + connection.peer));
  greeting.clear_welcome();
  wire::set_failure(last.status(), greeting);
  return send_reply(link, greeting);
}

Status Service::check(const rpc::Hello& hello) const {
  if (hello.newest_version() < wire::kOldestVersion || hello.oldest_version() > wire::kNewestVersion) {
    return error(StatusCode::kUnsupported,
                 "the client speaks protocol version {}, and the worker version {}. Upgrade the older one.",
                 hello.newest_version(), wire::kNewestVersion);
  }
  if (!proof_.empty() && !wire::equal_in_constant_time(hello.proof(), proof_))
    return {StatusCode::kPermissionDenied, "the secret is missing or wrong"};
  return {};
}

Result<std::string> Service::open_session(Connection& connection) {
  KEEL_ASSIGN(std::string session, wire::random_bytes(kNameBytes));
  const std::lock_guard lock(mutex_);
  if (clients_ == max_clients_) {
    return error(StatusCode::kUnavailable,
                 "the worker is at its limit of {} clients. Try later, or raise that limit.", clients_)
        .with_cause(Cause::kTooManyClients);
  }
  connection.session = session;
  ++clients_;
  return session;
}

void Service::close_session(Connection& connection) noexcept {
  const std::lock_guard lock(mutex_);
  if (connection.session.empty()) return;
  connection.session.clear();
  --clients_;
  session_closed_.notify_all();
}

void Service::evict(const std::string& session) {
  std::unique_lock lock(mutex_);
  const auto find = [&] {
    return std::find_if(connections_.begin(), connections_.end(), [&](const Connection& connection) {
      return !session.empty() && wire::equal_in_constant_time(connection.session, session);
    });
  };
  if (find() == connections_.end()) return;
  find()->link->cancel({StatusCode::kUnavailable, "it has connected again"});
  session_closed_.wait(lock, [&] { return find() == connections_.end(); });
}

Result<rpc::Reply> Service::run_session(Connection& connection, wire::Link& link, const rpc::Hello& hello,
                                        rpc::Reply greeting, std::string& closing_line) {
  KEEL_ASSIGN(*greeting.mutable_welcome()->mutable_session(), open_session(connection));
  KEEL_ASSIGN(const auto device, devices_.share(hello.device()));
  KEEL_ASSIGN(Queue queue, device->make_queue(QueueStart::kOnWait));
  Session session(*device, std::move(queue), quota_, cache(),
                  hello.big_endian() ? std::endian::big : std::endian::little);
  devices_.describe(*device, *greeting.mutable_welcome()->add_devices());
  log_message(LogLevel::kInfo, fmt::format("client {} is using {}", connection.peer, device->info().name));

  std::uint64_t serial = greeting.serial();
  std::uint64_t received = 0;
  const Status end = guarded([&] {
    KEEL_TRY(send_reply(link, greeting));
    return answer_requests(link, session, serial, received);
  });
  closing_line =
      fmt::format("client {} {}: it sent {}, took {} from the cache, and held up to {}", connection.peer,
                  end.ok() ? "left" : fmt::format("is gone ({})", end.message()), format_bytes(received),
                  format_bytes(session.bytes_from_cache()), format_bytes(session.most_bytes_held()));
  rpc::Reply last_reply;
  if (end.ok()) last_reply.set_serial(serial + 1);
  return last_reply;
}

}  // namespace keel::worker
