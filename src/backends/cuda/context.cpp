#include "backends/cuda/context.h"

#include "keel/base/log.h"

namespace keel::cuda {

Result<std::shared_ptr<Context>> Context::retain(const Card& card) {
  auto context = std::make_shared<Context>(card);
  CUcontext handle = nullptr;
  KEEL_TRY(context->check(api().cuDevicePrimaryCtxRetain(&handle, card.handle), "open the card"));
  context->handle_ = handle;
  return context;
}

Context::~Context() {
  if (handle_ != nullptr) log_failure(check(api().cuDevicePrimaryCtxRelease(card_.handle), "close the card"));
}

Status Context::check(CUresult code, std::string_view action) noexcept {
  Status status = status_of(code, action);
  if (status.code() != StatusCode::kUnavailable) return status;
  const std::lock_guard lock(losing_);
  if (!lost_) cause_ = status;
  lost_ = true;
  return cause_;
}

Status Context::alive() const noexcept { return lost_ ? cause_ : Status(); }

Status Context::ping() noexcept {
  const Status asked = within([this] {
    const CUresult code =
        api().cuStreamQuery(CU_STREAM_LEGACY);  // None of Keel's streams waits for this one.
    return code == CUDA_ERROR_NOT_READY ? Status() : check(code, "answer");
  });
  log_failure(asked);
  return alive();
}

Status Context::enter() noexcept { return check(api().cuCtxPushCurrent(handle_), "select the card"); }

void Context::leave() noexcept {
  CUcontext left = nullptr;
  log_failure(check(api().cuCtxPopCurrent(&left), "leave the card"));
}

void Context::log_failure(const Status& status) const noexcept {
  if (!status.ok() && !lost_) log_message(LogLevel::kWarning, status.within(card_.name).message());
}

}  // namespace keel::cuda
