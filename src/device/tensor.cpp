#include "base/checked.h"
#include "base/errors.h"
#include "device/state.h"
#include "tensor/traits.h"

namespace keel {

Result<Tensor> Tensor::view(const TensorType& type, std::size_t offset) const noexcept {
  return guarded([&]() -> Result<Tensor> {
    if (!storage_) return error(kInvalid, "cannot view a null tensor");
    KEEL_TRY(type.validate());
    if (!range_fits(offset, type.bytes(), bytes())) {
      return error(StatusCode::kOutOfRange, "a view {} at byte {} does not fit in {} ({} bytes)",
                   to_string(type), offset, to_string(type_), bytes());
    }
    Tensor view = *this;
    view.type_ = type;
    view.offset_ += offset;
    if (view.offset_ % traits_of(type.dtype).alignment() != 0) {
      return error(kInvalid, "a view {} at byte {} is not aligned", to_string(type), view.offset_);
    }
    const TensorType& whole = storage_->type;
    if (!storage_->plain && (type.dtype != whole.dtype || view.offset_ % whole.row_bytes() != 0 ||
                             type.bytes() % whole.row_bytes() != 0)) {
      return error(kInvalid, "a view {} at byte {} is not whole rows of the weight or state {}",
                   to_string(type), view.offset_, to_string(whole));
    }
    return view;
  });
}

Status detail::check_owner(const Tensor& tensor, const DeviceState& device) {
  const StorageState* storage = Access::storage(tensor);
  if (storage == nullptr) return error(kInvalid, "the tensor is null");
  if (storage->device.get() == &device) return {};
  return error(kInvalid, "the tensor belongs to another device ({}). Copy it with Array::copy_to.",
               storage->device->info.name);
}

}  // namespace keel
