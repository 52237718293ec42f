#include "os/trace.h"

#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "os/files.h"

namespace keel::trace {
namespace {

struct Recording {
  std::mutex mutex;
  std::optional<OutputFile> file;
  std::string unwritten;
  Status failure;
  std::int64_t start = 0;
  Track tracks = 0;
};

Recording& recording() {
  static const NoDestructor<Recording> only;
  return *only;
}

/// Names are Keel's own or a device's, so anything unusual in one can simply be left out.
std::string plain(std::string_view name) {
  std::string text(name);
  std::erase_if(text,
                [](char letter) { return letter < ' ' || letter > '~' || letter == '"' || letter == '\\'; });
  return text;
}

template <class Describe>
void append(Describe describe) noexcept {
  constexpr std::size_t kMostUnwritten = std::size_t{1} << 20;
  Recording& all = recording();
  const std::lock_guard lock(all.mutex);
  if (!all.file || !all.failure.ok()) return;
  all.failure = guarded([&] {
    all.unwritten += describe(all);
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
  all.unwritten = R"({"traceEvents":[{"ph":"M","pid":1,"name":"process_name","args":{"name":"keel"}})";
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
  Track track = 0;
  append([&](Recording& all) {
    track = ++all.tracks;
    return fmt::format(
        ",\n"
        R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{} {}"}}}})",
        track, plain(device), role);
  });
  return track;
}

void add(const Slice& slice) noexcept {
  append([&](const Recording& all) {
    const auto microseconds = [](std::int64_t nanoseconds) {
      return static_cast<double>(nanoseconds) / 1000;
    };
    return fmt::format(
        ",\n"
        R"({{"ph":"X","pid":1,"tid":{},"cat":"{}","name":"{}","ts":{:.3f},"dur":{:.3f}{}}})",
        slice.track, slice.category, plain(slice.name), microseconds(slice.begin - all.start),
        microseconds(slice.end - slice.begin),
        slice.bytes > 0 ? fmt::format(R"(,"args":{{"bytes":{}}})", slice.bytes) : "");
  });
}

}  // namespace keel::trace
