#include "device/memory_budget.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "os/host.h"

namespace keel::detail {
namespace {

constexpr std::uint64_t kReserve = std::uint64_t{128} << 20;

/// Files, stacks and libraries take address space too, so it is read anew each time. Some is left for what
/// comes with any storage: the rest of a slab, a queue's stack and its thread's heap.
std::uint64_t address_space_for_storage() {
  const std::uint64_t left = address_space().available;
  return left - std::min(left / 2, kReserve);
}

}  // namespace

std::uint64_t address_space_missing(std::uint64_t bytes) noexcept {
  const std::uint64_t needed =
      bytes + std::min(std::clamp(bytes, kReserve / 4, kReserve), UINT64_MAX - bytes);
  return needed - std::min(needed, address_space().available);
}

Result<std::uint64_t> parse_byte_size(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> number = parse_number<double>(text.substr(0, digits));
  const std::string unit = ascii_lower(text.substr(digits));
  constexpr std::string_view kPrefixes = "kmgt";
  const std::size_t prefix = unit.empty() ? std::string_view::npos : kPrefixes.find(unit[0]);
  const bool scaled = prefix != std::string_view::npos;
  const std::string suffix = unit.substr(scaled ? 1 : 0);
  if (number && (suffix.empty() || suffix == "b" || (scaled && suffix == "ib"))) {
    const double bytes = std::ldexp(*number, scaled ? 10 * static_cast<int>(prefix + 1) : 0);
    if (bytes >= 1 && bytes < 0x1p63) return static_cast<std::uint64_t>(bytes);
  }
  return error(StatusCode::kInvalidArgument, "'{}' is not a size. Write one such as 512M or 8G.",
               printable(text));
}

void draw_on_host(DeviceInfo& device, std::uint64_t limit) {
  const HostMemory host = host_memory();
  device.memory_pool = "host";
  device.memory_total = host.total;
  device.memory_available = host.available;
  device.memory_limit = limit;
}

std::string pci_location(unsigned domain, unsigned bus, unsigned slot) {
  return fmt::format("pci:{:04x}:{:02x}:{:02x}", domain, bus, slot);
}

struct MemoryBudget::Pool {
  std::mutex mutex;
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;
};

MemoryBudget::MemoryBudget(const DeviceInfo& info, std::uint64_t limit)
    : limit_(std::min(limit, info.memory_limit)), on_host_(info.memory_pool == "host") {
  static std::mutex mutex;
  static const NoDestructor<std::map<std::string, std::weak_ptr<Pool>>> pools;
  const std::lock_guard pools_lock(mutex);
  std::weak_ptr<Pool>& known = (*pools)[info.memory_pool];
  if (!info.memory_pool.empty()) pool_ = known.lock();
  if (!pool_) known = pool_ = std::make_shared<Pool>();
  // A reading taken while the pool is in use cannot tell our untouched pages from free ones.
  const std::lock_guard lock(pool_->mutex);
  if (pool_->used == 0) pool_->capacity = info.memory_available;
}

bool MemoryBudget::take(std::uint64_t bytes) {
  const std::lock_guard lock(pool_->mutex);
  if (bytes > free_locked()) return false;
  used_ += bytes;
  pool_->used += bytes;
  return true;
}

void MemoryBudget::give_back(std::uint64_t bytes) noexcept {
  const std::lock_guard lock(pool_->mutex);
  used_ -= bytes;
  pool_->used -= bytes;
}

std::uint64_t MemoryBudget::capacity() const noexcept {
  const std::lock_guard lock(pool_->mutex);
  return std::min(limit_, pool_->capacity);
}

std::uint64_t MemoryBudget::used() const noexcept {
  const std::lock_guard lock(pool_->mutex);
  return used_;
}

std::uint64_t MemoryBudget::free() const noexcept {
  const std::uint64_t shared = pool_free();
  const std::lock_guard lock(pool_->mutex);
  return std::min(free_locked(), shared);
}

std::uint64_t MemoryBudget::pool_free() const noexcept {
  const std::uint64_t mappable = on_host_ ? address_space_for_storage() : UINT64_MAX;
  const std::lock_guard lock(pool_->mutex);
  return std::min(pool_->capacity - pool_->used, mappable);
}

std::uint64_t MemoryBudget::free_locked() const noexcept {
  return std::min(limit_ - used_, pool_->capacity - pool_->used);
}

}  // namespace keel::detail
