#include "os/trace.h"

#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/json_value.h"
#include "base/no_destructor.h"
#include "os/files.h"

namespace keel::trace {
namespace {

struct Recording {
  std::mutex mutex;
  std::optional<OutputFile> file;
  std::string unwritten;
  Status failure;
  std::atomic<std::int64_t> start = 0;
  std::atomic<Track> tracks = 0;
};

Recording& recording() {
  static const NoDestructor<Recording> only;
  return *only;
}

/// Adds the event that `make_event` returns. The file is written piece by piece, because a trace can be
/// larger than memory.
template <class MakeEvent>
void append(MakeEvent make_event) noexcept {
  constexpr std::size_t kMostUnwritten = std::size_t{1} << 20;
  // Serializing comes before the lock, so that threads do not wait for each other's events.
  const Result<std::string> event = guarded([&] { return Result<std::string>(to_json_text(make_event())); });
  Recording& all = recording();
  const std::lock_guard lock(all.mutex);
  if (!all.file || !all.failure.ok()) return;
  all.failure = guarded([&]() -> Status {
    KEEL_TRY(event.status());
    all.unwritten.append(",\n").append(*event);
    return all.unwritten.size() < kMostUnwritten ? Status()
                                                 : all.file->write(std::exchange(all.unwritten, {}));
  });
}

}  // namespace

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Status start(const std::string& path) {
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path));
  Recording& all = recording();
  const std::lock_guard lock(all.mutex);
  all.file.emplace(std::move(file));
  const JsonValue process = {{"ph", "M"}, {"pid", 1}, {"name", "process_name"}, {"args", {{"name", "keel"}}}};
  all.unwritten = R"({"traceEvents":[)" + to_json_text(process);
  all.start = now();
  is_recording = true;
  return {};
}

Status finish() {
  if (!is_recording.exchange(false)) return {};
  Recording& all = recording();
  const std::lock_guard lock(all.mutex);
  OutputFile file = *std::move(all.file);
  all.file.reset();
  KEEL_TRY(std::exchange(all.failure, {}));
  KEEL_TRY(file.write(std::exchange(all.unwritten, {}) + "\n]}\n"));
  return file.commit();
}

Track add_track(std::string_view device, std::string_view role) noexcept {
  const Track track = ++recording().tracks;
  append([&]() -> JsonValue {
    return {{"ph", "M"},
            {"pid", 1},
            {"tid", track},
            {"name", "thread_name"},
            {"args", {{"name", fmt::format("{} {}", device, role)}}}};
  });
  return track;
}

void add(const Slice& slice) noexcept {
  append([&] {
    const auto microseconds = [](std::int64_t nanoseconds) {
      return static_cast<double>(nanoseconds) / 1000;
    };
    JsonValue event = JsonValue::object();
    event["ph"] = "X";
    event["pid"] = 1;
    event["tid"] = slice.track;
    event["cat"] = slice.category;
    event["name"] = slice.name;
    event["ts"] = microseconds(slice.begin - recording().start);
    event["dur"] = microseconds(slice.end - slice.begin);
    if (slice.bytes > 0) event["args"] = {{"bytes", slice.bytes}};
    return event;
  });
}

}  // namespace keel::trace
