// The parts of an input are the requests of one session, after its greeting.

#include <random>

#include "backends/cpu/driver.h"
#include "inputs.h"
#include "keel/base/log.h"
#include "rpc/worker/session.h"
#include "support/temp_dir.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace keel::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::int64_t vary(std::int64_t value, std::minstd_rand& random) {
  const std::uint64_t choices[] = {static_cast<std::uint64_t>(value) + 1,
                                   static_cast<std::uint64_t>(value) - 1,
                                   static_cast<std::uint64_t>(value) * 2,
                                   static_cast<std::uint64_t>(value / 2),
                                   random() % 40,
                                   std::uint64_t{1} << random() % 64,
                                   (std::uint64_t{1} << random() % 64) - 1,
                                   std::uint64_t{0} - random() % 3};
  return static_cast<std::int64_t>(choices[random() % std::size(choices)]);
}

/// Changes one field at some depth. Mutations of the bytes would mostly break the lengths around it.
void mutate(Message& message, std::minstd_rand& random) {
  const auto& access = *message.GetReflection();
  const auto& type = *message.GetDescriptor();
  if (type.field_count() == 0) return;
  std::vector<const FieldDescriptor*> present;
  access.ListFields(message, &present);
  const FieldDescriptor* field = present.empty() || random() % 8 == 0
                                     ? type.field(random() % type.field_count())
                                     : present[random() % present.size()];
  const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
  const int index = count == 0 || random() % 16 == 0 ? -1 : static_cast<int>(random() % count);
  if (random() % 32 == 0)
    return count > 0 ? access.RemoveLast(&message, field) : access.ClearField(&message, field);

#define KEEL_VARY(Kind)                                                                                     \
  !field->is_repeated() ? access.Set##Kind(&message, field, vary(access.Get##Kind(message, field), random)) \
  : index < 0           ? access.Add##Kind(&message, field, vary(1, random))                                \
                        : access.SetRepeated##Kind(&message, field, index,                                  \
                                                   vary(access.GetRepeated##Kind(message, field, index), random))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: return KEEL_VARY(Int32);
    case FieldDescriptor::CPPTYPE_INT64: return KEEL_VARY(Int64);
    case FieldDescriptor::CPPTYPE_UINT32: return KEEL_VARY(UInt32);
    case FieldDescriptor::CPPTYPE_UINT64: return KEEL_VARY(UInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return access.SetFloat(&message, field, std::bit_cast<float>(static_cast<std::uint32_t>(random() * 3)));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return mutate(!field->is_repeated() ? *access.MutableMessage(&message, field)
                    : index < 0           ? *access.AddMessage(&message, field)
                                          : *access.MutableRepeatedMessage(&message, field, index),
                    random);
    default: return;
  }
#undef KEEL_VARY
}

}  // namespace
}  // namespace keel::test

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  using namespace keel::test;
  std::minstd_rand random(seed);
  std::vector<std::string> parts = parts_of(as_text(data, size));
  std::string& part = parts[random() % parts.size()];
  keel::rpc::Request request;
  if (random() % 3 == 0 || !request.ParseFromString(part)) return LLVMFuzzerMutate(data, size, max_size);
  mutate(request, random);
  part = request.SerializeAsString();
  if (random() % 8 == 0) std::swap(part, parts[random() % parts.size()]);
  return input_of(parts).copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  constexpr std::uint64_t kQuota = 256 << 10;  // It also bounds the time of a run.
  static const TempDir folder;
  static const Device device = *backend::open(cpu::driver(), *DeviceSpec::parse("cpu:threads=1:memory=64M"));
  static worker::WeightCache cache(folder.path(), 1 << 20);
  set_log_sink([](LogLevel, std::string_view) {});
  {
    const std::endian order = size % 2 == 0 ? std::endian::little : std::endian::big;
    worker::Session session(device, *device.make_queue(QueueStart::kOnWait), kQuota, &cache, order);
    for (const std::string& message : parts_of(as_text(data, size))) {
      rpc::Reply reply;
      const wire::Bytes payload = session.handle(message, reply);
      accepted(wire::failure_of(reply));
      require(wire::encode(reply, {&payload, 1}).ok(), "a reply can be sent");
    }
    require(session.most_bytes_held() <= kQuota, "the quota holds");
  }
  require(device.memory_used() == 0, "a session leaves nothing behind");
  return 0;
}
