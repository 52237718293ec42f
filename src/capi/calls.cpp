#include "capi/calls.h"

#include "keel/base/log.h"
#include "keel/base/version.h"

namespace keel::capi {
namespace {

thread_local Status last_failure;

static_assert(KEEL_OUT_OF_MEMORY == static_cast<int>(StatusCode::kOutOfMemory) &&
              KEEL_PERMISSION_DENIED == static_cast<int>(StatusCode::kPermissionDenied));

}  // namespace

keel_status conclude(const Status& outcome) noexcept {
  if (!outcome.ok()) last_failure = outcome;
  return static_cast<keel_status>(outcome.code());
}

Status check_size(std::size_t size, std::size_t least) {
  constexpr std::size_t kLargest = 4096;
  if (size >= least && size <= kLargest) return {};
  return error(kInvalid, "a struct's size is {}. Set that field to the struct's sizeof.", size);
}

ProgressCallback progress_of(const keel_progress* progress) {
  if (progress == nullptr || progress->report == nullptr) return {};
  return [own = *progress](const Progress& now) {
    return own.report(own.user, std::string(now.task).c_str(), now.done, now.total);
  };
}

}  // namespace keel::capi

const char* keel_last_error() {
  const keel::Status& last = keel::capi::last_failure;
  return last.ok()
             ? ""
             : last.message().data();  // NOLINT(bugprone-suspicious-stringview-data-usage): it ends in zero.
}

const char* keel_version() { return KEEL_VERSION; }

keel_status keel_set_log_callback(keel_log_callback callback, void* user) {
  return keel::capi::call([&] {
    const auto forward = [=](keel::LogLevel level, std::string_view message) {
      callback(user, static_cast<int32_t>(level), std::string(message).c_str());
    };
    keel::set_log_sink(callback != nullptr ? keel::LogSink(forward) : keel::LogSink());
    return keel::Status();
  });
}
