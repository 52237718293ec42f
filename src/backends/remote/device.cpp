#include "backends/remote/device.h"

#include <map>

#include "backends/remote/queue.h"
#include "backends/remote/upload.h"
#include "base/errors.h"
#include "keel/base/version.h"
#include "rpc/wire/codec.h"

namespace keel::remote {
namespace {

class Device final : public backend::Device {
 public:
  Device(std::unique_ptr<Connection> connection, const Settings& settings, const std::string& digest_folder)
      : connection_(std::move(connection)),
        info_(describe(connection_->welcome().devices(0), settings)),
        digest_cache_(digest_folder) {}

  DeviceInfo info() const override { return info_; }

  Result<Support> query(const Graph& graph) override {
    rpc::Request request;
    wire::pack(graph, *request.mutable_query());
    const Result<rpc::Reply> reply = connection_->ask(request);
    // A device declines an op in its reply, so this worker could not even read the graph.
    if (reply.status().code() == StatusCode::kUnsupported) {
      return error(StatusCode::kUnsupported, "{}. If the worker runs an older Keel, upgrade it to {}.",
                   reply.status().message(), KEEL_VERSION);
    }
    KEEL_TRY(reply.status());
    return Support{{reply->runs().begin(), reply->runs().end()}, reply->bytes()};
  }

  /// A plan asks about every weight many times, and they come in a few kinds.
  Result<std::size_t> storage_bytes(const StorageRequest& storage) override {
    constexpr std::size_t kMostRemembered = 4096;
    rpc::Request request;
    wire::pack(storage, *request.mutable_measure());
    request.mutable_measure()->clear_name();
    std::string kind = request.SerializeAsString();
    std::unique_lock lock(mutex_);
    if (const auto known = sizes_.find(kind); known != sizes_.end()) return known->second;
    lock.unlock();
    KEEL_ASSIGN(const rpc::Reply reply, connection_->ask(request));
    lock.lock();
    if (sizes_.size() == kMostRemembered) sizes_.clear();
    return sizes_[std::move(kind)] = reply.bytes();
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    KEEL_ASSIGN(auto storage, upload(*connection_, request, digest_cache_));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph,
                                                    std::span<const backend::Region> parameters,
                                                    std::span<const backend::Region> outputs) override {
    auto program = std::make_unique<Program>(*connection_);
    rpc::Request request;
    rpc::Compile& packed = *request.mutable_compile();
    packed.set_id(program->handle.id());
    wire::pack(graph, *packed.mutable_graph());
    for (const backend::Region region : parameters) pack_region(region, *packed.add_parameters());
    for (const backend::Region region : outputs) pack_region(region, *packed.add_outputs());
    KEEL_ASSIGN(const rpc::Reply reply, connection_->ask(request));
    program->workspace = reply.bytes();
    return program;
  }

  Result<std::unique_ptr<backend::Queue>> make_queue() override { return remote::make_queue(*connection_); }

  Status ping() override {
    rpc::Request request;
    request.mutable_ping();
    return connection_->ask(request).status();
  }

 private:
  std::unique_ptr<Connection> connection_;
  DeviceInfo info_;
  DigestCache digest_cache_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> sizes_;
};

}  // namespace

DeviceInfo describe(const rpc::Device& device, const Settings& settings) {
  DeviceInfo info = wire::unpack(device);
  info.properties.emplace(info.properties.begin(), "device", info.name);
  info.name = fmt::format("rpc:{}", settings.index);
  info.address = settings.address.text();
  if (!info.memory_pool.empty()) info.memory_pool.insert(0, "rpc:");  // It is never this machine's "host".
  return info;
}

std::unique_ptr<backend::Device> make_device(std::unique_ptr<Connection> connection, const Settings& settings,
                                             const std::string& digest_folder) {
  return std::make_unique<Device>(std::move(connection), settings, digest_folder);
}

}  // namespace keel::remote
