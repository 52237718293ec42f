#include "backends/remote/dial.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "backends/remote/connection.h"
#include "keel/base/cause.h"
#include "os/threads.h"
#include "rpc/wire/credentials.h"
#include "rpc/wire/grpc_link.h"
#include "rpc/wire/limits.h"

namespace keel::remote {
namespace {

std::shared_ptr<grpc::Channel> make_channel(const Address& address, const std::string& authority) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(wire::kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A connection of its own, which does not inherit the back-off of one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  for (const auto& [name, size] : wire::kTransportSizes) arguments.SetInt(name, size);
  if (!authority.empty()) arguments.SetSslTargetNameOverride(wire::kCertificateName);
  return grpc::CreateCustomChannel(
      (address.is_ipv6() ? "ipv6:" : "ipv4:") + address.text(),
      authority.empty() ? grpc::InsecureChannelCredentials() : grpc::SslCredentials({authority}), arguments);
}

/// gRPC reports why a connection failed only in words.
Status explain(const grpc::Status& end) {
  const std::string& text = end.error_message();
  const auto says = [&](const char* phrase) { return text.find(phrase) != std::string::npos; };
  if (says("wrong version number") || says("WRONG_VERSION_NUMBER")) {
    return {StatusCode::kUnsupported,
            "it has no secret, or is no Keel worker. Give it the secret too, or connect without one."};
  }
  if (says("SSL_ERROR_SSL"))  // The words for a certificate's bad signature vary with the TLS library.
    return {StatusCode::kPermissionDenied, "the secret is wrong. Both ends need the same one."};
  if (end.error_code() == grpc::StatusCode::UNIMPLEMENTED)
    return {StatusCode::kUnsupported, "it is a gRPC server, but no Keel worker"};
  if (says("Connection refused")) return {StatusCode::kUnavailable, "connection refused"};
  if (end.ok() || says("Socket closed") || says("Connection reset") || says("Broken pipe") ||
      says("Cancelling all calls") || end.error_code() == grpc::StatusCode::CANCELLED)
    return Status(StatusCode::kUnavailable, "it closed the connection").with_cause(Cause::kConnectionClosed);
  return {StatusCode::kUnavailable, wire::foreign_text(text)};
}

class ClientLink final : public wire::GrpcLink {
 public:
  ClientLink() : GrpcLink(Connection::kWindow + 1) {}

  void start(const std::shared_ptr<grpc::Channel>& channel, grpc::CompletionQueue& events) {
    stream_ = grpc::GenericStub(channel).PrepareCall(&context_, wire::kSessionMethod, &events);
    stream_->StartCall(tag(start_));
  }

 private:
  void read_into(grpc::ByteBuffer& buffer, void* done) override { stream_->Read(&buffer, done); }
  void write_from(const grpc::ByteBuffer& buffer, void* done) override { stream_->Write(buffer, done); }
  void on_read_failed() override {
    unless_hung_up([&] { stream_->Finish(&end_status_, tag(finish_)); });
  }
  void hang_up(const Status* /*outcome*/) noexcept override { context_.TryCancel(); }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::Status end_status_;
  /// If the call did not start, the first read fails.
  Operation start_{[](GrpcLink& link, bool) { static_cast<ClientLink&>(link).on_open(); }};
  Operation finish_{[](GrpcLink& link, bool) {
    auto& self = static_cast<ClientLink&>(link);
    self.on_read_end(explain(self.end_status_));
  }};
};

/// A link, with the thread that takes its events. That thread also answers the worker's keep-alive pings.
struct Call {
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    link->cancel({StatusCode::kUnavailable, {}});
    events.Shutdown();
    pump.joinable() ? pump.join() : take_events();
  }

  void take_events() {
    void* tag = nullptr;
    bool succeeded = false;
    while (events.Next(&tag, &succeeded)) wire::GrpcLink::complete(tag, succeeded);
  }

  grpc::CompletionQueue events;
  std::shared_ptr<ClientLink> link = std::make_shared<ClientLink>();
  std::thread pump;
};

}  // namespace

Result<std::shared_ptr<wire::Link>> dial(const Address& address, const std::string& authority) {
  KEEL_TRY(wire::prepare_grpc());
  const auto call = std::make_shared<Call>();
  KEEL_ASSIGN(call->pump, start_thread([self = call.get()] { self->take_events(); }));
  call->link->start(make_channel(address, authority), call->events);
  return std::shared_ptr<wire::Link>(call, call->link.get());
}

}  // namespace keel::remote
