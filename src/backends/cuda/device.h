#pragma once

#include "backends/cuda/queue.h"
#include "comm/device_links.h"

namespace keel::cuda {

class Device final : public backend::Device, public comm::LinkingDevice {
 public:
  static Result<std::unique_ptr<backend::Device>> open(const Card& card, const Options& options);
  Device(std::shared_ptr<Context> context, const Options& options) : toolkit_(std::move(context), options) {}

  DeviceInfo info() const override { return info_; }
  Result<Support> query(const Graph& graph) override;
  Result<std::size_t> storage_bytes(const StorageRequest& request) override;
  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override;
  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph,
                                                    std::span<const backend::Region> parameters,
                                                    std::span<const backend::Region> outputs) override;
  Result<std::unique_ptr<backend::Queue>> make_queue() override;
  Status ping() override { return toolkit_.context->ping(); }

  Result<std::shared_ptr<backend::Link>> open_channel(backend::Device& receiver, std::size_t bytes) override;
  Result<std::vector<std::shared_ptr<backend::Link>>> open_sums(
      std::span<const comm::RankDevice> ranks) override;

 private:
  Status prepare();

  Toolkit toolkit_;
  DeviceInfo info_;
  std::mutex uploading_;
  std::unique_ptr<Queue> uploads_;
};

}  // namespace keel::cuda
