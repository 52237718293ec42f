#pragma once

#include <ctime>

#include "server/call.h"
#include "server/errors.h"

namespace keel::server {

std::string unique_id(std::string_view prefix);
inline bool is_cut_off(Finish finish) {
  return finish == Finish::kMaxTokens || finish == Finish::kContextFull;
}

/// Writes the answer to a call in one API's JSON, as server-sent events or as a whole.
class Writer {
 public:
  /// The model must outlive it.
  Writer(const ServedModel& model, const Call& call, std::string_view id_prefix);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  /// `generated.request` is the index of a choice.
  void add(const Generated& generated);
  bool is_finished() const { return unfinished_ == 0; }

  /// The events for what was added since the last call.
  virtual std::string take_events() { return std::exchange(events_, {}); }
  /// What a stream sends while it has nothing to say.
  virtual std::string ping() { return ":\n\n"; }
  /// Emits the event that ends a stream with this error.
  virtual void fail(const ApiError& error) { emit(error.for_openai()); }
  /// Whether a stream reports a prompt that is too long in that event, and not with an HTTP status.
  virtual bool streams_overflow() const { return false; }
  virtual JsonValue whole() const = 0;
  /// For a log, without any text.
  std::string summary() const;

 protected:
  /// In tokens. It is complete when the writer is finished.
  struct Usage {
    std::size_t prompt = 0;
    std::size_t cached = 0;
    std::size_t generated = 0;
    std::size_t reasoning = 0;
    std::size_t drafted = 0;
    std::size_t accepted = 0;
  };

  virtual void write(const Generated& generated) = 0;
  static bool is_first(const Generated& generated) {
    return generated.token_count == (generated.token >= 0 ? 1 : 0);
  }
  /// Does nothing unless the call streams.
  void emit(const JsonValue& data, std::string_view name = {});
  /// As llama-server reports them.
  JsonValue timings() const;

  const ServedModel& served;
  const std::string id;
  const std::int64_t created = std::time(nullptr);
  const bool streams;
  const std::size_t copies;
  Usage usage;

 private:
  std::size_t unfinished_;
  std::vector<bool> has_output_;
  std::string events_;
  double first_seconds_ = 0;
  double last_seconds_ = 0;
};

/// A writer for an API in which one answer is a list of parts: reasoning, texts and calls.
class PartWriter : public Writer {
 public:
  using Writer::Writer;

 protected:
  struct Part {
    enum class Kind : std::uint8_t { kReasoning, kText, kCall };

    Kind kind;
    std::string text;  ///< Or a call's arguments.
    std::string call_id;
    std::string name;
    bool is_complete = false;
  };

  // All but `begin` and `end` concern the last of `parts`.
  virtual void begin() = 0;
  virtual void open_part() = 0;
  virtual void extend_part(std::string_view more) = 0;
  virtual void close_part() = 0;
  virtual void end() = 0;

  bool has_call() const;

  std::vector<Part> parts;
  Finish finish = Finish::kNotYet;
  std::string stop_text;

 private:
  void write(const Generated& generated) final;
  void append(Part::Kind kind, std::string_view more);
  void close(bool is_complete);

  bool has_begun_ = false;
  bool is_open_ = false;
  std::string blank_;  ///< White space alone makes no part.
};

}  // namespace keel::server
