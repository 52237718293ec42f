#pragma once

#include <functional>
#include <map>

#include "server/writer.h"

namespace keel::server {

/// A reasoning item's `encrypted_content` is its text after this. Keel has no secret to keep from its client.
inline constexpr std::string_view kOwnReasoning = "keel:";

/// Writes an answer of the Responses API.
class ResponseWriter final : public PartWriter {
 public:
  /// A tool as the client knows it. The model sees a function with one flat name.
  struct ClientTool {
    std::string name;
    std::string space;       ///< Its namespace, if it has one.
    bool is_custom = false;  ///< It takes one free text, which is the function's argument `input`.
  };
  struct Options {
    JsonValue settings;  ///< What a response repeats of its request.
    std::map<std::string, ClientTool> tools;
    bool wants_encrypted_reasoning = false;
    std::function<void(const JsonValue& response)> store;  ///< May be empty.
  };

  ResponseWriter(const ServedModel& model, const Call& call, Options options);

  std::string ping() override;
  void fail(const ApiError& error) override;
  /// Codex compacts its conversation only if it hears of an overflow in this way.
  bool streams_overflow() const override { return streams; }
  JsonValue whole() const override;

 private:
  void begin() override {}
  void open_part() override;
  void extend_part(std::string_view more) override;
  void close_part() override;
  void end() override;

  void send(std::string_view type, JsonValue fields);
  /// An event about the open item.
  void send_about_item(std::string_view type, JsonValue fields);
  JsonValue item_json(bool is_open) const;
  JsonValue content_json() const;
  const ClientTool* custom_tool() const;

  Options options_;
  JsonValue output_ = JsonValue::array();
  std::string item_id_;
  std::int64_t sequence_ = 0;
  std::string input_;        ///< What has been sent of a custom tool's input.
  std::size_t decoded_ = 0;  ///< How much of the arguments that is.
};

}  // namespace keel::server
