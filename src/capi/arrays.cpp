// Devices and arrays.

#include "capi/calls.h"
#include "keel/backends/devices.h"
#include "keel/device/array.h"

// NOLINTBEGIN(readability-identifier-naming): the names are C's.
struct keel_device {
  keel::Device device;
};
struct keel_array {
  keel::Array array;
};
// NOLINTEND(readability-identifier-naming)

using namespace keel;
using namespace keel::capi;

namespace {

keel_device_info device_info_of(const DeviceInfo& info, std::uint64_t free) {
  return {sizeof(keel_device_info), info.name.c_str(), info.description.c_str(), info.memory_total, free};
}

}  // namespace

keel_status keel_list_devices(void (*visit)(void* user, const keel_device_info* info), void* user) {
  return call([&]() -> Status {
    if (visit == nullptr) return need(nullptr, "visit");
    KEEL_ASSIGN(const std::vector<DriverReport> drivers, list_devices());
    for (const DriverReport& driver : drivers) {
      for (const DeviceInfo& device : driver.devices) {
        const keel_device_info info = device_info_of(device, device.memory_available);
        visit(user, &info);
      }
    }
    return {};
  });
}

keel_status keel_device_open(const char* name, keel_device** device) {
  return create(device, [&]() -> Result<Device> {
    KEEL_TRY(need(name, "the name"));
    return open_device(std::string_view(name));
  });
}

keel_status keel_device_get_info(const keel_device* device, keel_device_info* info) {
  return call([&] {
    KEEL_TRY(need(device, "the device"));
    return write_struct(info, device_info_of(device->device.info(), device->device.memory_free()));
  });
}

keel_status keel_device_free(keel_device* device) { return destroy(device, "the device"); }

keel_status keel_array_create(const keel_device* device, int32_t type, const int64_t* shape, int32_t rank,
                              keel_array** array) {
  return create(array, [&]() -> Result<Array> {
    KEEL_TRY(need(device, "the device"));
    KEEL_TRY(need(shape, "the shape"));
    const std::optional<DType> dtype = dtype_from_id(static_cast<std::uint32_t>(type));
    if (!dtype) return error(kInvalid, "there is no type {}", type);
    if (rank < 1 || rank > kMaxRank)
      return error(kInvalid, "the rank must be from 1 to {}, not {}", kMaxRank, rank);
    return Array::zeros(device->device, {*dtype, Shape(std::span(shape, static_cast<std::size_t>(rank)))});
  });
}

keel_status keel_array_get_info(const keel_array* array, keel_array_info* info) {
  return call([&] {
    KEEL_TRY(need(array, "the array"));
    const TensorType& type = array->array.type();
    return write_struct(
        info, {0, static_cast<int32_t>(type.dtype), type.shape.rank(), type.shape.begin(), type.bytes()});
  });
}

keel_status keel_array_write(keel_array* array, const void* data, size_t bytes) {
  return call([&] {
    KEEL_TRY(need(array, "the array"));
    KEEL_TRY(need(data, "the data"));
    return array->array.copy_from({static_cast<const std::byte*>(data), bytes});
  });
}

keel_status keel_array_read(const keel_array* array, void* data, size_t bytes) {
  return call([&] {
    KEEL_TRY(need(array, "the array"));
    KEEL_TRY(need(data, "the data"));
    return array->array.to_host({static_cast<std::byte*>(data), bytes});
  });
}

keel_status keel_array_copy(const keel_array* array, const keel_device* device, keel_array** copy) {
  return create(copy, [&]() -> Result<Array> {
    KEEL_TRY(need(array, "the array"));
    KEEL_TRY(need(device, "the device"));
    return array->array.copy_to(device->device);
  });
}

keel_status keel_array_free(keel_array* array) { return destroy(array, "the array"); }
