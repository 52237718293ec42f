#include "backends/hostile/storage.h"

#include <algorithm>
#include <vector>

#include "base/errors.h"

namespace keel::hostile {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

}  // namespace

Result<std::size_t> Storage::bytes_for(Core& core, const Settings& settings, const StorageRequest& request) {
  const bool plain = request.role == Op::kInput;
  KEEL_ASSIGN(const std::size_t working, core.device->storage_bytes(request));
  return working + (plain ? 0 : Scrambled::Geometry(settings, request.type).stored_bytes());
}

Result<std::unique_ptr<Storage>> Storage::create(Core& core, const Settings& settings,
                                                 const StorageRequest& request) {
  const bool plain = request.role == Op::kInput;
  StorageRequest for_working = request;
  if (!plain) for_working.contents = {};
  KEEL_ASSIGN(auto working, core.device->allocate(for_working));
  auto storage = std::make_unique<Storage>(core, std::move(working), request.type.bytes());
  if (plain) return storage;

  const Scrambled::Geometry geometry(settings, request.type);
  KEEL_ASSIGN(HostBuffer memory, HostBuffer::allocate(geometry.stored_bytes()));
  storage->scrambled_.emplace(geometry, std::move(memory));
  storage->scrambled_->write_tiles(0, request.contents.bytes());
  request.contents.evict();
  storage->behind_ = request.contents.size() == 0 ? Behind::kScrambled : Behind::kWorking;
  return storage;
}

Storage::~Storage() {
  if (scrambled_) return;  // It poisons itself.
  const std::lock_guard lock(core_.mutex);
  static_cast<void>(guarded([&] { return core_.poison({working_.get(), 0}, bytes_); }));
}

Status Storage::catch_up(Behind copy) {
  if (behind_ != copy) return {};
  std::vector<std::byte> staging(std::min(bytes_, kPieceBytes));
  for (std::size_t offset = 0; offset < bytes_; offset += staging.size()) {
    const std::span piece(staging.data(), std::min(staging.size(), bytes_ - offset));
    if (copy == Behind::kWorking) {
      scrambled_->read_tiles(offset, piece);
      KEEL_TRY(core_.finish(core_.queue->write({working_.get(), offset}, piece)));
    } else {
      KEEL_TRY(core_.finish(core_.queue->read({working_.get(), offset}, piece)));
      scrambled_->write_tiles(offset, piece);
    }
  }
  behind_ = Behind::kNeither;
  return {};
}

Status Storage::write(std::size_t offset, std::span<const std::byte> bytes) {
  if (!scrambled_) return core_.finish(core_.queue->write({working_.get(), offset}, bytes));
  KEEL_TRY(catch_up(Behind::kScrambled));
  behind_ = Behind::kWorking;
  scrambled_->write_tiles(offset, bytes);
  return {};
}

Status Storage::read(std::size_t offset, std::span<std::byte> bytes) {
  if (!scrambled_) return core_.finish(core_.queue->read({working_.get(), offset}, bytes));
  KEEL_TRY(catch_up(Behind::kScrambled));
  scrambled_->read_tiles(offset, bytes);
  return {};
}

Status Storage::lend(bool for_writing) {
  KEEL_TRY(catch_up(Behind::kWorking));
  if (scrambled_ && for_writing) behind_ = Behind::kScrambled;
  return {};
}

}  // namespace keel::hostile
