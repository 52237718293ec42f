// An input is all that one client of ggml's RPC protocol sends.

#include <cstring>
#include <random>

#include "backends/cpu/driver.h"
#include "inputs.h"
#include "keel/base/log.h"
#include "rpc/ggml/session.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace keel::test {
namespace {

struct Script final : worker::ggml::Channel {
  explicit Script(std::string_view bytes) : rest(bytes) {}

  Status read(std::span<std::byte> bytes, bool /*starts_request*/) override {
    if (bytes.size() > rest.size()) return {StatusCode::kUnavailable, "the input has ended"};
    std::ranges::copy(std::as_bytes(std::span(rest).first(bytes.size())), bytes.begin());
    rest.remove_prefix(bytes.size());
    return {};
  }
  Status write(std::span<const std::byte> /*bytes*/) override { return {}; }
  bool has_ended() const override { return false; }

  std::string_view rest;
};

}  // namespace
}  // namespace keel::test

// The seeds end with a graph, so this mostly changes one field of one of its tensors, and keeps the lengths.
extern "C" std::size_t LLVMFuzzerCustomMutator(  // NOLINT(readability-identifier-naming): libFuzzer's name.
    std::uint8_t* data, std::size_t size, std::size_t max_size, unsigned seed) {
  constexpr std::size_t kRecord = keel::worker::ggml::Record::kBytes;
  std::minstd_rand random(seed);
  if (size < 2 * kRecord || random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const auto any_record = [&] { return data + size - (1 + random() % (size / kRecord)) * kRecord; };
  const std::size_t offset = random() % 4 == 0 ? 220 : random() % 36 * 4;
  std::uint8_t* const field = any_record() + offset;
  std::uint32_t own = 0;
  std::uint32_t other = 0;
  std::memcpy(&own, field, sizeof own);
  std::memcpy(&other, any_record() + offset, sizeof other);
  const std::uint32_t choices[] = {other,
                                   other,
                                   own + 1,
                                   own - 1,
                                   own + 64,
                                   own * 2,
                                   own / 2,
                                   static_cast<std::uint32_t>(random() % 100),
                                   1U << random() % 32};
  std::memcpy(field, &choices[random() % std::size(choices)], sizeof own);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  static const Device device = *backend::open(cpu::driver(), *DeviceSpec::parse("cpu:threads=1:memory=64M"));
  const worker::DeviceOpener open = [] { return device; };
  set_log_sink([](LogLevel, std::string_view) {});
  for (const char* dialect : {"ggml-4.0.0", "ggml"}) {
    // The quota also bounds the time of a run.
    worker::ggml::Service service({.devices = {open}, .quota = 4 << 20},
                                  *worker::ggml::Dialect::named(dialect), open);
    const std::uint64_t room = service.unpromised(0, device);
    Script script(as_text(data, size));
    accepted(worker::ggml::Session(service, script, "::1").serve());
    require(device.memory_used() == 0 && service.unpromised(0, device) == room,
            "a session leaves nothing behind");
  }
  return 0;
}
