#include "backends/cuda/card.h"

#include <array>

#include "base/strings.h"
#include "device/memory_budget.h"
#include "device/options.h"
#include "keel/device/backend.h"
#include "os/files.h"

namespace keel::cuda {
namespace {

/// CUDA's version changes seldom, so this adds the kernel module's where Linux tells it.
Result<std::string> driver_version() {
  int version = 0;
  KEEL_TRY(status_of(api().cuDriverGetVersion(&version), "tell its version"));
  const Result<std::string> module = read_file("/sys/module/nvidia/version", 4096);
  return fmt::format("{}.{}{}", version / 1000, version % 1000 / 10,
                     module.ok() ? "/" + printable(trim(*module)) : "");
}

Result<Card> examine(int index) {
  constexpr std::string_view kAction = "describe a card";
  Card card{index};
  std::array<char, 256> name{};
  KEEL_TRY(status_of(api().cuDeviceGet(&card.handle, index), kAction));
  KEEL_TRY(status_of(api().cuDeviceGetName(name.data(), name.size() - 1, card.handle), kAction));
  KEEL_TRY(status_of(api().cuDeviceTotalMem(&card.memory, card.handle), kAction));
  constexpr std::array kFacts = {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                 CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                 CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                 CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
                                 CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
                                 CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
                                 CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                                 CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
                                 CU_DEVICE_ATTRIBUTE_INTEGRATED};
  std::array<int, kFacts.size()> facts{};
  for (std::size_t i = 0; i < facts.size(); ++i)
    KEEL_TRY(status_of(api().cuDeviceGetAttribute(&facts[i], kFacts[i], card.handle), kAction));
  const auto [major, minor, multiprocessors, kilohertz, bus_bits, domain, bus, slot, integrated] = facts;
  card.name = printable(name.data());
  card.is_integrated = integrated != 0;
  card.location =
      card.is_integrated ? std::string(detail::kIntegratedLocation) : detail::pci_location(domain, bus, slot);
  KEEL_ASSIGN(card.driver_version, driver_version());
  card.capability = 10 * major + minor;
  card.multiprocessors = multiprocessors;
  card.bytes_per_second = 2e3 * kilohertz * bus_bits / 8;  // Two transfers in each cycle.
  return card;
}

}  // namespace

Status Card::check_age() const {
  if (capability >= 75) return {};
  return error(StatusCode::kUnsupported,
               "the {} is too old: it is sm_{}, and sm_75 is needed. Use vulkan or opencl.", name,
               capability);
}

DeviceInfo Card::describe() const {
  DeviceInfo info{.name = fmt::format("cuda:{}", index),
                  .description = name,
                  .memory_pool = location,
                  .memory_total = memory,
                  .properties = {{"driver", driver_version},
                                 {"sm", std::to_string(capability)},
                                 {"multiprocessors", std::to_string(multiprocessors)},
                                 {"memory_gb_per_s", fmt::format("{:.0f}", bytes_per_second * 1e-9)},
                                 {"deterministic", "no"}},
                  .location = location};
  if (is_integrated) detail::draw_on_host(info, memory);
  return info;
}

Result<std::vector<Card>> find_cards() {
  KEEL_TRY(load_api());
  int count = 0;
  KEEL_TRY(status_of(api().cuDeviceGetCount(&count), "count the cards"));
  if (count <= 0) return Status(StatusCode::kNotFound, "there is no NVIDIA card");
  std::vector<Card> cards(count);
  for (int index = 0; index < count; ++index) {
    KEEL_ASSIGN(cards[index], examine(index));
  }
  return cards;
}

Result<Options> parse_options(const DeviceSpec& spec) {
  constexpr std::array<std::string_view, 5> kNames = {"cublas", "tensor_cores", "graphs", "peers", "nccl"};
  KEEL_TRY(backend::check_options(spec, kNames));
  Options options;
  const std::array switches = {&options.cublas, &options.tensor_cores, &options.graphs, &options.peers,
                               &options.nccl};
  for (std::size_t i = 0; i < kNames.size(); ++i)
    KEEL_TRY(backend::apply_switch(spec, kNames[i], true, *switches[i]));
  return options;
}

}  // namespace keel::cuda
