#include "backends/rpc_module.h"

#include "backends/remote/client.h"
#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "keel/backends/remote.h"
#include "keel/base/cause.h"
#include "os/process.h"

namespace keel {
namespace {

constexpr std::string_view kRpcDriver = "rpc";

Result<std::string> rpc_module_path() {
  if (!own_library_folder())
    return Status(StatusCode::kNotFound, "remote devices need libkeel at an absolute path");
  if (std::optional<std::string> path = find_module("rpc")) return *std::move(path);
  return Status(StatusCode::kNotFound, "this Keel was built without gRPC, so it has no remote devices");
}

Result<const remote::Client*> remote_client() {
  const Result<SharedLibrary> module = load_rpc_module();
  KEEL_TRY(module.status());
  decltype(&keel_remote_client) entry = nullptr;
  KEEL_TRY(module->bind("keel_remote_client", entry));
  return entry();
}

class RpcDriver final : public backend::Driver {
 public:
  std::string_view name() const override { return kRpcDriver; }
  bool may_have_automatic_devices() const override { return false; }

  Result<std::vector<DeviceInfo>> list() const override {
    KEEL_TRY(rpc_module_path().status());
    return Status(StatusCode::kNotFound, "no worker was named").with_cause(Cause::kNoWorker);
  }

  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    if (spec.option("address") == nullptr)
      return error(kInvalid, "device {} needs a worker", spec.index).with_cause(Cause::kNoWorker);
    KEEL_ASSIGN(const remote::Client* client, remote_client());
    return client->open(spec);
  }
};

}  // namespace

Result<SharedLibrary> load_rpc_module() {
  KEEL_ASSIGN(const std::string path, rpc_module_path());
  return SharedLibrary::open_for({path.c_str()}, "remote devices need gRPC", "libgrpc++1.51");
}

const backend::Driver& rpc_driver() {
  static const NoDestructor<const RpcDriver> instance;
  return *instance;
}

Result<std::vector<RemoteDevice>> list_remote_devices(std::span<const std::string> workers,
                                                      const RemoteOptions& options) noexcept {
  return guarded([&]() -> Result<std::vector<RemoteDevice>> {
    const std::string secret =
        options.secret.empty() ? std::string(trim(trusted_environment("KEEL_TOKEN"))) : options.secret;
    std::vector<RemoteDevice> found;
    for (const std::string& address : workers) {
      const auto next_spec = [&](std::size_t position) {
        return DeviceSpec{std::string(kRpcDriver),
                          static_cast<int>(found.size()),
                          {{"address", address},
                           {"device", std::to_string(position)},
                           {"timeout", fmt::format("{}", options.timeout_seconds)},
                           {"secret", secret}}};
      };
      KEEL_ASSIGN(const remote::Client* client, remote_client());
      KEEL_ASSIGN(const std::vector<DeviceInfo> devices, client->list(next_spec(0)));
      for (std::size_t i = 0; i < devices.size(); ++i) found.push_back({next_spec(i), devices[i]});
    }
    return found;
  });
}

}  // namespace keel
