#pragma once

#include "server/writer.h"

namespace keel::server {

/// Writes an answer of the Messages API.
class MessageWriter final : public PartWriter {
 public:
  MessageWriter(const ServedModel& model, const Call& call) : PartWriter(model, call, "msg_") {}

  std::string ping() override;
  void fail(const ApiError& error) override { emit(error.for_anthropic(), "error"); }
  JsonValue whole() const override;

 private:
  void begin() override { send("message_start", {{"message", whole()}}); }
  void open_part() override;
  void extend_part(std::string_view more) override;
  void close_part() override;
  void end() override;

  void send(std::string_view type, JsonValue fields);
  void send_delta(std::string_view type, const char* name, std::string_view text);
  static JsonValue block_json(const Part& part);
};

}  // namespace keel::server
