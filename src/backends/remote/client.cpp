#include "backends/remote/client.h"

#include "backends/remote/device.h"
#include "backends/remote/dial.h"
#include "backends/remote/digest_cache.h"
#include "base/errors.h"
#include "base/no_destructor.h"
#include "keel/base/cause.h"
#include "rpc/wire/credentials.h"

namespace keel::remote {
namespace {

/// Deriving is slow, and a process seldom has more than one secret.
Result<wire::Credentials> credentials_for(const std::string& secret) {
  static std::mutex mutex;
  static const NoDestructor<std::optional<std::pair<std::string, wire::Credentials>>> kept;
  auto& last = *kept;
  const std::lock_guard lock(mutex);
  if (!last || last->first != secret) {
    KEEL_ASSIGN(wire::Credentials derived, wire::Credentials::derive(secret));
    last.emplace(secret, std::move(derived));
  }
  return last->second;
}

Result<std::unique_ptr<Connection>> connect_to(const Address& numeric, const Settings& settings,
                                               bool with_device) {
  std::string authority;
  std::string proof;
  if (!settings.secret.empty()) {
    KEEL_ASSIGN(const wire::Credentials credentials, credentials_for(settings.secret));
    KEEL_ASSIGN(authority, credentials.authority());
    proof = credentials.proof();
  }
  KEEL_ASSIGN(auto link, dial(numeric, authority));
  return Connection::open(std::move(link), settings, proof, with_device);
}

/// A worker that expects TLS just hangs up on plain text. Only a handshake tells that from a dead one.
bool wants_secret(const Address& numeric, Settings settings, const Status& failure) {
  if (!settings.secret.empty() || failure.cause() != Cause::kConnectionClosed) return false;
  settings.secret = "a probe";
  return connect_to(numeric, settings, false).status().code() == StatusCode::kPermissionDenied;
}

Result<std::unique_ptr<Connection>> connect_anywhere(const Settings& settings, bool with_device) {
  KEEL_ASSIGN(const std::vector<Address> candidates, settings.address.resolve());
  Status first_failure;
  for (const Address& numeric : candidates) {
    Result<std::unique_ptr<Connection>> connection = connect_to(numeric, settings, with_device);
    if (connection.status().code() != StatusCode::kUnavailable) return connection;
    if (wants_secret(numeric, settings, connection.status()))
      return Status(StatusCode::kPermissionDenied, "it needs a secret. Set KEEL_TOKEN.")
          .with_cause(Cause::kSecretMissing);
    if (first_failure.ok()) first_failure = connection.status();
  }
  return first_failure;
}

Result<std::unique_ptr<Connection>> connect(const Settings& settings, bool with_device) {
  Result<std::unique_ptr<Connection>> connection = connect_anywhere(settings, with_device);
  if (connection.ok()) return connection;
  return connection.status().within("cannot connect to the worker at " + settings.address.text());
}

Result<std::vector<DeviceInfo>> list_worker(const DeviceSpec& spec) {
  KEEL_ASSIGN(Settings settings, Settings::parse(spec));
  KEEL_ASSIGN(const auto connection, connect(settings, false));
  std::vector<DeviceInfo> devices;
  for (const rpc::Device& device : connection->welcome().devices()) {
    devices.push_back(describe(device, settings));
    ++settings.index;
  }
  if (devices.empty()) return connection->misbehaved();
  return devices;
}

Result<std::unique_ptr<backend::Device>> open_on_worker(const DeviceSpec& spec) {
  KEEL_ASSIGN(const Settings settings, Settings::parse(spec));
  KEEL_ASSIGN(auto connection, connect(settings, true));
  return make_device(std::move(connection), settings, DigestCache::default_folder());
}

}  // namespace
}  // namespace keel::remote

const keel::remote::Client* keel_remote_client() {
  static constexpr keel::remote::Client kClient{keel::remote::list_worker, keel::remote::open_on_worker};
  return &kClient;
}
