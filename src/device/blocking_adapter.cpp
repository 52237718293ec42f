#include "keel/device/backend.h"

namespace keel::backend {
namespace {

class BlockingQueue final : public Queue {
 public:
  BlockingQueue(Commands& device, std::mutex& turn) : device_(device), turn_(turn) {}

  Status write(Region destination, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(turn_);
    return device_.write(destination, bytes);
  }
  Status read(Region source, std::span<std::byte> bytes) override {
    const std::lock_guard lock(turn_);
    return device_.read(source, bytes);
  }
  Status copy(Region source, Region destination, std::size_t size) override {
    const std::lock_guard lock(turn_);
    return device_.copy(source, destination, size);
  }
  Status run(Program& program, Region workspace, std::span<const std::int64_t> live) override {
    const std::lock_guard lock(turn_);
    return device_.run(program, workspace, live);
  }
  bool oldest_finished() override { return true; }
  Status finish_oldest() override { return {}; }

 private:
  Commands& device_;
  std::mutex& turn_;
};

}  // namespace

Result<std::unique_ptr<Queue>> BlockingDevice::make_queue() {
  return std::make_unique<BlockingQueue>(*this, turn_);
}

}  // namespace keel::backend
