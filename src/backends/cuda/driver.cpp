#include "backends/cuda/driver.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/device.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::cuda {

bool Driver::may_have_automatic_devices() const {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) return *visible != '\0';
  // That of the usual kernel module, of WSL, and of Jetson.
  return file_facts("/proc/driver/nvidia") || file_facts("/dev/nvidiactl") || file_facts("/dev/dxg") ||
         file_facts("/dev/nvgpu");
}

Result<std::vector<DeviceInfo>> Driver::list() const {
  KEEL_ASSIGN(const std::vector<Card> cards, find_cards());
  if (std::ranges::none_of(cards, [](const Card& card) { return card.check_age().ok(); }))
    return cards.front().check_age();
  std::vector<DeviceInfo> devices;
  for (const Card& card : cards) {
    const Result<keel::Device> device = backend::open(*this, {.index = card.index});
    DeviceInfo& info = devices.emplace_back(device.ok() ? device->info() : card.describe());
    info.automatic = device.ok();
    if (!device.ok())
      log_message(LogLevel::kWarning,
                  fmt::format("{} cannot be used: {}", info.name, device.status().message()));
  }
  return devices;
}

Result<std::unique_ptr<backend::Device>> Driver::open(const DeviceSpec& spec) const {
  KEEL_ASSIGN(const Options options, parse_options(spec));
  KEEL_ASSIGN(const std::vector<Card> cards, find_cards());
  if (spec.index >= std::ssize(cards)) {
    return error(StatusCode::kNotFound, "there is no device {}; the highest index is {}", spec.index,
                 cards.size() - 1);
  }
  KEEL_TRY(cards[spec.index].check_age());
  return Device::open(cards[spec.index], options);
}

}  // namespace keel::cuda
