#include "cli/output/error_stream.h"

#include <array>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <utility>

#include "base/escapes.h"
#include "os/lossy_output.h"

namespace keel::cli {
namespace {

/// Collects a message, so that a short one takes one write and cannot mix with another process's.
class ErrorStream {
 public:
  void write(std::initializer_list<Span> message) {
    const std::lock_guard lock(mutex_);
    has_failed_ = false;
    if (dropped_ > 0) {
      std::array<char, 96> note{};
      std::snprintf(note.data(), note.size(),
                    "\nkeel: note: %zu messages were dropped, as nobody read them\n", dropped_);
      add(note.data());
    }
    const auto add_piece = [this](std::string_view piece) { add(piece); };
    for (const auto& [kind, text] : message) {
      if (kind == Span::Kind::kOwn) add(text);
      if (kind == Span::Kind::kLine) text::write_escaped(text, text::can_disguise, add_piece);
      if (kind == Span::Kind::kText) text::write_escaped(text, is_unsafe_in_text, add_piece);
    }
    flush();
    dropped_ = has_failed_ ? dropped_ + 1 : 0;
  }

  void allow_drops() {
    const std::lock_guard lock(mutex_);
    lossy_descriptor_ = for_lossy_output(fileno(stderr));
  }

 private:
  void add(std::string_view text) {
    while (!text.empty() && !has_failed_) {
      const std::size_t count = text.copy(buffer_.data() + size_, buffer_.size() - size_);
      text.remove_prefix(count);
      size_ += count;
      if (size_ == buffer_.size()) flush();
    }
  }

  void flush() {
    const std::size_t size = std::exchange(size_, 0);
    if (size == 0) return;
    if (lossy_descriptor_ < 0) {
      std::fwrite(buffer_.data(), 1, size, stderr);
      return;
    }
    // Only the first message to find the stream full waits for it.
    const std::chrono::milliseconds timeout(dropped_ > 0 ? 0 : 200);
    has_failed_ = !write_within(lossy_descriptor_, {buffer_.data(), size}, timeout);
  }

  std::mutex mutex_;
  std::array<char, 4096> buffer_{};  ///< A pipe with any room takes this much without blocking.
  std::size_t size_ = 0;
  std::size_t dropped_ = 0;
  int lossy_descriptor_ = -1;  ///< Set once messages may be dropped.
  bool has_failed_ = false;
};

constinit ErrorStream error_stream;

}  // namespace

void write_to_error_stream(std::initializer_list<Span> message) noexcept { error_stream.write(message); }

void drop_unread_messages() noexcept { error_stream.allow_drops(); }

bool is_unsafe_in_text(char32_t code) { return text::is_control(code) && code != '\n' && code != '\t'; }

}  // namespace keel::cli
