// Devices, arrays and DLPack.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "keel/backends/devices.h"
#include "shared_array.h"

namespace keel::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;
using Foreign = nb::ndarray<nb::ro, nb::device::cpu>;

struct ElementType {
  DType dtype;
  const char* name;
  Code code;

  nb::dlpack::dtype dlpack() const {
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * info(dtype).block_bytes), 1};
  }
};
constexpr ElementType kElementTypes[] = {{DType::kF32, "float32", Code::Float},
                                         {DType::kF16, "float16", Code::Float},
                                         {DType::kBF16, "bfloat16", Code::Bfloat},
                                         {DType::kI32, "int32", Code::Int}};

struct ForeignOwner final : HostBuffer::Owner {
  explicit ForeignOwner(Foreign held) : array(std::move(held)) {}
  Foreign array;
};

TensorType type_of(const Foreign& foreign) {
  const auto* element = std::ranges::find(kElementTypes, foreign.dtype(), &ElementType::dlpack);
  if (element == std::end(kElementTypes))
    throw nb::type_error("an array must be of float32, float16, bfloat16 or int32");
  const TensorType type{element->dtype,
                        shape_of({foreign.shape_ptr(), foreign.shape_ptr() + foreign.ndim()})};
  checked(type.validate());
  return type;
}

bool is_contiguous(const Foreign& foreign, const Shape& shape) {
  const Strides strides = contiguous_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && foreign.stride(axis) != strides[axis]) return false;
  }
  return true;
}

/// A storage starts on a 64-byte border, so this one starts a little early, and a view skips that part.
Result<SharedArray> share(const Foreign& foreign, const TensorType& type) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(foreign.data()));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(data) % 64;
  const HostBuffer memory =
      HostBuffer::wrap_writable({data - lead, lead + type.bytes()}, std::make_shared<ForeignOwner>(foreign));
  const auto count = static_cast<std::int64_t>(memory.size() / foreign.itemsize());
  KEEL_ASSIGN(const Device cpu, default_cpu());
  KEEL_ASSIGN(const Tensor whole,
              cpu.allocate({.type = {type.dtype, {count}}, .contents = memory, .shares_contents = true}));
  KEEL_ASSIGN(const Tensor view, whole.view(type, lead));
  return SharedArray{{cpu, view}, memory.slice(lead, type.bytes())};
}

Result<SharedArray> gather(const Foreign& foreign, const TensorType& type) {
  KEEL_ASSIGN(const Device cpu, default_cpu());
  KEEL_ASSIGN(SharedArray copy, SharedArray::zeros(cpu, type));
  const Shape& shape = type.shape;
  const auto size = static_cast<std::int64_t>(foreign.itemsize());
  const std::int64_t step = foreign.stride(shape.rank() - 1);
  const std::int64_t run = step == 1 ? shape.row_size() : 1;
  std::byte* to = copy.memory.mutable_data();
  for (std::int64_t row = 0; row < shape.row_count(); ++row) {
    const auto* from = static_cast<const std::byte*>(foreign.data());
    std::int64_t rest = row;
    for (int axis = shape.rank() - 2; axis >= 0; rest /= shape[axis--])
      from += rest % shape[axis] * foreign.stride(axis) * size;
    for (std::int64_t at = 0; at < shape.row_size(); at += run, to += run * size)
      std::memcpy(to, from + at * step * size, static_cast<std::size_t>(run * size));
  }
  return copy;
}

nb::object export_array(const SharedArray& self, const nb::kwargs& options) {
  const TensorType& type = self.array.type();
  const auto* element = std::ranges::find(kElementTypes, type.dtype, &ElementType::dtype);
  if (element == std::end(kElementTypes)) throw nb::buffer_error("DLPack has no block types");
  const nb::object copy = options.attr("pop")("copy", nb::none());
  const bool copies = self.memory.size() == 0 || copy.is(nb::bool_(true));
  if (copies && copy.is(nb::bool_(false))) throw nb::buffer_error("only an array on the CPU can be shared");
  const HostBuffer memory = !copies ? self.memory : checked(without_gil([&]() -> Result<HostBuffer> {
    KEEL_ASSIGN(HostBuffer host, HostBuffer::allocate(type.bytes()));
    KEEL_TRY(self.array.to_host({host.mutable_data(), host.size()}));
    return host;
  }));
  const std::vector<std::size_t> sizes(type.shape.begin(), type.shape.end());
  nb::ndarray<nb::array_api> view(memory.mutable_data(), sizes.size(), sizes.data(),
                                  nb::cast(SharedArray{self.array, memory}), nullptr, element->dlpack(),
                                  nb::device::cpu::value);
  return view.cast().attr("__dlpack__")(**options);
}

std::vector<DeviceInfo> all_devices() {
  std::vector<DeviceInfo> devices;
  for (const DriverReport& driver : checked(without_gil(list_devices)))
    devices.insert(devices.end(), driver.devices.begin(), driver.devices.end());
  return devices;
}

}  // namespace

Result<SharedArray> SharedArray::zeros(const Device& device, const TensorType& type) {
  KEEL_TRY(type.validate());
  StorageRequest request{.type = type, .shares_contents = device.info().shares_host_memory};
  if (request.shares_contents) {
    KEEL_ASSIGN(request.contents, HostBuffer::allocate(type.bytes()));
  }
  KEEL_ASSIGN(const Tensor tensor, device.allocate(request));
  return SharedArray{{device, tensor}, request.contents};
}

Result<SharedArray> SharedArray::copy_of(const Array& source, const Device& device) {
  KEEL_ASSIGN(SharedArray copy, zeros(device, source.type()));
  KEEL_TRY(copy.array.copy_from(source));
  return copy;
}

Result<Device> default_cpu() {
  static std::mutex mutex;
  static const Device* cpu = nullptr;  // Never closed: a daemon thread may use it while the process ends.
  const std::scoped_lock lock(mutex);
  if (cpu == nullptr) {
    KEEL_ASSIGN(Device opened, open_device("cpu"));
    cpu = new Device(std::move(opened));
  }
  return *cpu;
}

Device device_of(const DeviceOrName& given) {
  if (const auto* device = std::get_if<Device>(&given)) return *device;
  const auto& name = std::get<std::string>(given);
  return checked(without_gil([&] { return name == "cpu" ? default_cpu() : open_device(name); }));
}

SharedArray array_of(nb::handle source) {
  if (nb::isinstance<SharedArray>(source)) return nb::cast<SharedArray>(source);
  Foreign foreign;
  nb::ndarray<nb::device::cpu> writable;
  if (nb::try_cast(source, writable, false)) {
    foreign = Foreign(writable);
  } else if (!nb::try_cast(source, foreign, false)) {
    throw nb::type_error("expected an array in the CPU's memory that supports DLPack");
  }
  if (!foreign.is_valid()) throw nb::type_error("expected an array, not None");
  const TensorType type = type_of(foreign);
  const bool aligned = reinterpret_cast<std::uintptr_t>(foreign.data()) % foreign.itemsize() == 0;
  const bool shares = writable.is_valid() && aligned && is_contiguous(foreign, type.shape);
  return checked(without_gil([&] { return shares ? share(foreign, type) : gather(foreign, type); }));
}

DType dtype_of(const std::string& name) {
  const auto* element = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (element != std::end(kElementTypes)) return element->dtype;
  const std::optional<DType> dtype = dtype_from_name(name);
  if (!dtype) checked(Status(StatusCode::kInvalidArgument, "there is no type " + name));
  return dtype.value_or(DType::kF32);
}

Shape shape_of(const std::vector<std::int64_t>& sizes) { return Shape(std::span(sizes)); }

std::string name_of(DType dtype) {
  const auto* element = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return std::string(element != std::end(kElementTypes) ? element->name : info(dtype).name);
}

nb::tuple tuple_of(const Shape& shape) {
  return nb::tuple(nb::cast(std::vector<std::int64_t>(shape.begin(), shape.end())));
}

void bind_arrays(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_prop_ro("description", [](const DeviceInfo& self) { return text_of(self.description); })
      .def_ro("memory_total", &DeviceInfo::memory_total)
      .def("__repr__", [](const DeviceInfo& self) { return text_of(self.name + ": " + self.description); });
  module.def("devices", all_devices);

  nb::class_<Device>(module, "Device")
      .def(
          "__init__", [](Device* self, const std::string& name) { new (self) Device(device_of(name)); },
          "name"_a)
      .def_prop_ro("name", [](const Device& self) { return self.info().name; })
      .def_prop_ro("memory_used", &Device::memory_used)
      .def("__repr__", [](const Device& self) { return "Device('" + self.info().name + "')"; });

  nb::class_<SharedArray>(module, "Array")
      .def_prop_ro("shape", [](const SharedArray& self) { return tuple_of(self.array.type().shape); })
      .def_prop_ro("dtype", [](const SharedArray& self) { return name_of(self.array.type().dtype); })
      .def_prop_ro("device", [](const SharedArray& self) { return self.array.device(); })
      .def(
          "to",
          [](const SharedArray& self, const DeviceOrName& given) {
            const Device device = device_of(given);
            if (device == self.array.device()) return self;
            return checked(without_gil([&] { return SharedArray::copy_of(self.array, device); }));
          },
          "device"_a)
      .def("__dlpack__", export_array)
      .def("__array__",
           [](nb::handle self, const nb::args& type, const nb::kwargs& options) {
             const nb::module_ numpy = nb::module_::import_("numpy");
             return numpy.attr("asarray")(numpy.attr("from_dlpack")(self), *type, **options);
           })
      .def("__dlpack_device__", [](const SharedArray&) { return nb::make_tuple(nb::device::cpu::value, 0); })
      .def("__repr__", [](const SharedArray& self) {
        return "<Array " + to_string(self.array.type()) + " on " + self.array.device().info().name + ">";
      });
  module.def("from_dlpack", array_of, "source"_a);
  module.def(
      "zeros",
      [](const std::vector<std::int64_t>& shape, const std::string& dtype, const DeviceOrName& given) {
        const TensorType type{dtype_of(dtype), shape_of(shape)};
        const Device device = device_of(given);
        return checked(without_gil([&] { return SharedArray::zeros(device, type); }));
      },
      "shape"_a, "dtype"_a = "float32", "device"_a = "cpu");
}

}  // namespace keel::python
