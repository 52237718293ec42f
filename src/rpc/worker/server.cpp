// The worker on gRPC. One thread takes every event of the network, and Service's threads do the work.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "base/strings.h"
#include "keel/base/cause.h"
#include "os/threads.h"
#include "rpc/wire/credentials.h"
#include "rpc/wire/grpc_link.h"
#include "rpc/wire/limits.h"
#include "rpc/worker/service.h"
#include "rpc/worker/worker.h"

namespace keel::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kShortestSecret = 16;
constexpr std::size_t kBufferBytes = std::size_t{128} << 20;
constexpr std::size_t kBufferBytesPerClient = std::size_t{24} << 20;
constexpr const char* kServiceName = "keel.rpc.Worker";

/// gRPC's "ipv6:%5B::1%5D:5000" becomes "[::1]:5000".
std::string plain_peer(std::string peer) {
  peer.erase(0, peer.find(':') + 1);
  for (const auto& [escape, letter] : {std::pair{"%5B", "["}, {"%5D", "]"}}) {
    if (const std::size_t at = peer.find(escape); at != std::string::npos) peer.replace(at, 3, letter);
  }
  return peer;
}

class ServerLink final : public wire::GrpcLink {
 public:
  using Arrival = std::function<void(const std::shared_ptr<ServerLink>&)>;
  explicit ServerLink(Arrival on_arrival) : GrpcLink(Service::kInbox), on_arrival_(std::move(on_arrival)) {}

  void expect_call(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& events) {
    service.RequestCall(&context_, &stream_, &events, &events, tag(arrival_));
  }
  bool is_session() const { return context_.method() == wire::kSessionMethod; }
  std::string peer() const { return plain_peer(context_.peer()); }

 private:
  void arrive(bool arrived) {
    if (!arrived) return;
    on_open();
    on_arrival_(std::static_pointer_cast<ServerLink>(shared_from_this()));
  }

  void read_into(grpc::ByteBuffer& buffer, void* done) override { stream_.Read(&buffer, done); }
  void write_from(const grpc::ByteBuffer& buffer, void* done) override { stream_.Write(buffer, done); }
  void on_read_failed() override { on_read_end({StatusCode::kUnavailable, "it disconnected"}); }
  void hang_up(const Status* outcome) noexcept override {
    if (outcome == nullptr) return context_.TryCancel();
    const auto code = outcome->ok()                                 ? grpc::StatusCode::OK
                      : outcome->code() == StatusCode::kUnsupported ? grpc::StatusCode::UNIMPLEMENTED
                                                                    : grpc::StatusCode::UNAVAILABLE;
    try {
      const grpc::Status status(code, outcome->ok() ? "" : std::string(outcome->message()));
      stream_.Finish(status, tag(finish_));
    } catch (const std::bad_alloc&) {
      context_.TryCancel();
    }
  }

  Arrival on_arrival_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Operation arrival_{[](GrpcLink& link, bool arrived) { static_cast<ServerLink&>(link).arrive(arrived); }};
  Operation finish_{[](GrpcLink&, bool) {}};
};

void configure(grpc::ServerBuilder& builder, std::size_t max_clients) {
  builder.SetMaxReceiveMessageSize(wire::kMaxMessageBytes);
  // gRPC takes in a whole message before it looks at its size. At this quota it drops calls instead.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kBufferBytes + max_clients * kBufferBytesPerClient));
  for (const auto& [name, size] : wire::kTransportSizes) builder.AddChannelArgument(name, size);
  // A small compressed message can grow without bound.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  // A client whose machine has gone is dropped within a minute.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 40'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

class GrpcWorker final : public Worker {
 public:
  GrpcWorker(Address address, std::shared_ptr<grpc::ServerCredentials> credentials,
             std::unique_ptr<Service> service)
      : address_(std::move(address)), credentials_(std::move(credentials)), service_(std::move(service)) {}

  ~GrpcWorker() override {
    if (server_) server_->GetHealthCheckService()->Shutdown();
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    service_->stop();
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + 1s);
    if (!events_) return;
    events_->Shutdown();
    pump_.joinable() ? pump_.join() : take_events();
  }

  Status preload(const TensorType& type, const HostBuffer& bytes) override {
    return service_->cache()->preload(type, bytes);
  }

  Result<Address> listen() override {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    configure(builder, service_->max_clients());
    int port = 0;
    builder.AddListeningPort(address_.text(), credentials_, &port);
    builder.RegisterAsyncGenericService(&calls_);
    events_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      return error(StatusCode::kIoError,
                   "cannot listen on {}: the port is in use, or the address is not one of this machine's",
                   address_.text());
    }
    server_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
    KEEL_ASSIGN(pump_, start_thread([this] { take_events(); }));
    return Address{address_.host, static_cast<std::uint16_t>(port)};
  }

 private:
  void expect_call() noexcept {
    const std::lock_guard lock(mutex_);
    if (stopping_ || is_expecting_) return;
    is_expecting_ = guarded([&] {
                      std::make_shared<ServerLink>([this](const auto& link) {
                        take_call(link);
                      })->expect_call(calls_, *events_);
                      return Status();
                    }).ok();
  }

  void take_call(const std::shared_ptr<ServerLink>& link) {
    {
      const std::lock_guard lock(mutex_);
      is_expecting_ = false;
    }
    if (!link->is_session()) return link->close({StatusCode::kUnsupported, "unknown method"});
    service_->admit(link, link->peer());
  }

  void take_events() noexcept {
    constexpr auto kTick = 50ms;
    constexpr auto kIdleTick = 1s;
    auto next_tick = std::chrono::steady_clock::now();
    for (bool busy = false;;) {
      expect_call();
      void* tag = nullptr;
      bool succeeded = false;
      const auto wait = gpr_time_from_millis((busy ? kTick : kIdleTick) / 1ms, GPR_TIMESPAN);
      const auto event =
          events_->AsyncNext(&tag, &succeeded, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), wait));
      if (event == grpc::CompletionQueue::SHUTDOWN) return;
      if (event == grpc::CompletionQueue::GOT_EVENT) wire::GrpcLink::complete(tag, succeeded);
      if (busy && std::chrono::steady_clock::now() < next_tick) continue;
      busy = service_->tick();
      next_tick = std::chrono::steady_clock::now() + kTick;
    }
  }

  Address address_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<Service> service_;
  grpc::AsyncGenericService calls_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;
  std::unique_ptr<grpc::Server> server_;
  std::thread pump_;

  std::mutex mutex_;
  bool is_expecting_ = false;
  bool stopping_ = false;
};

Status check_protection(const Address& address, const Options& options) {
  if (address.is_loopback() || options.insecure || options.secret.size() >= kShortestSecret) return {};
  if (options.secret.empty()) {
    return error(kInvalid, "other machines can reach {}, so it needs a secret.", address.text())
        .with_cause(Cause::kExposedWithoutSecret);
  }
  return error(kInvalid, "the secret could be guessed: it needs at least {} characters.", kShortestSecret)
      .with_cause(Cause::kSecretTooShort);
}

Result<std::unique_ptr<Worker>> create_worker(const Address& address, const Options& options) {
  KEEL_ASSIGN(const std::vector<Address> numeric, address.resolve());
  KEEL_TRY(check_protection(numeric.front(), options));
  KEEL_TRY(wire::prepare_grpc());
  std::shared_ptr<grpc::ServerCredentials> transport = grpc::InsecureServerCredentials();
  std::string proof;
  if (!options.secret.empty()) {
    KEEL_ASSIGN(const wire::Credentials credentials, wire::Credentials::derive(options.secret));
    KEEL_ASSIGN(const wire::Credentials::Identity identity, credentials.make_identity());
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({identity.private_key, identity.certificate});
    transport = grpc::SslServerCredentials(tls);
    proof = credentials.proof();
  }
  KEEL_ASSIGN(auto service, Service::create(options, std::move(proof)));
  return std::make_unique<GrpcWorker>(numeric.front(), std::move(transport), std::move(service));
}

Result<std::string> make_secret() {
  KEEL_ASSIGN(const std::string bytes, wire::random_bytes(32));
  return to_hex(bytes);
}

}  // namespace
}  // namespace keel::worker

const keel::worker::Module* keel_worker_module() {
  static constexpr keel::worker::Module kModule{keel::worker::create_worker, keel::worker::make_secret};
  return &kModule;
}
