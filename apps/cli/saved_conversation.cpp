#include "cli/saved_conversation.h"

#include "base/errors.h"
#include "base/json_value.h"
#include "formats/json_file.h"
#include "os/files.h"

namespace keel::cli {
namespace {

constexpr std::string_view kChatFormat = "keel-chat";
constexpr std::int64_t kChatVersion = 1;

}  // namespace

Status save_conversation(const std::string& path, std::span<const ChatMessage> messages) {
  if (file_facts(path) && !read_file_start(path, 1).empty() && !load_conversation(path).ok())
    return error(kInvalid, "{} exists, and is not a saved conversation. Choose another name.",
                 printable(path));
  JsonValue saved = {{"format", kChatFormat}, {"version", kChatVersion}, {"messages", JsonValue::array()}};
  for (const ChatMessage& message : messages) {
    saved["messages"].push_back(JsonValue{{"role", message.role}, {"content", message.content}});
    if (!message.reasoning.empty()) saved["messages"].back()["reasoning_content"] = message.reasoning;
  }
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path, OutputFile::Readers::kOwner));
  KEEL_TRY(file.write(to_json_text(saved, 2) + "\n"));
  return file.commit();
}

Result<std::vector<ChatMessage>> load_conversation(const std::string& path) {
  KEEL_ASSIGN(const Json saved, formats::read_json_file(path));
  if (saved["format"].string() != kChatFormat || !saved["messages"].is_array())
    return error(StatusCode::kBadData, "{} is not a conversation that /save has written", printable(path));
  if (saved["version"].integer() != kChatVersion) {
    return error(StatusCode::kUnsupported, "{} has version {}, and this Keel reads version {}",
                 printable(path), saved["version"].excerpt(), kChatVersion);
  }
  std::vector<ChatMessage> messages;
  std::string_view due = "user";
  for (const Json& message : saved["messages"].elements()) {
    const std::string_view role = message["role"].string().value_or("");
    const std::optional<std::string_view> content = message["content"].string();
    if (!content || (role != due && (role != "system" || !messages.empty()))) {
      return error(StatusCode::kBadData, "{}: message {} must have the role '{}' and a text as its content",
                   printable(path), messages.size() + 1, due);
    }
    messages.push_back({.role = std::string(role),
                        .content = std::string(*content),
                        .reasoning = std::string(message["reasoning_content"].string().value_or(""))});
    due = role == "user" ? "assistant" : "user";
  }
  if (due == "user") return messages;
  return error(StatusCode::kBadData, "{}: the last message has no answer", printable(path));
}

}  // namespace keel::cli
