#pragma once

#include <optional>
#include <span>

#include "base/json.h"
#include "keel/engine/chat.h"
#include "keel/engine/grammar.h"

namespace keel::server {

/// How a family of models writes its calls.
enum class ToolFormat : std::uint8_t {
  kQwen,     ///< <tool_call>{"name": N, "arguments": A}</tool_call>, for each.
  kLlama,    ///< {"name": N, "parameters": A}, as the whole answer.
  kGranite,  ///< <|tool_call|>[{"name": N, "arguments": A}, ...]
};

std::optional<ToolFormat> tool_format_of(std::string_view chat_template);
/// What starts the calls, the usual one first. Each has one '<', in front.
std::span<const std::string_view> call_markers(ToolFormat format);

/// Whether a model puts its reasoning between <think> and </think>.
enum class Thinking : std::uint8_t { kNever, kMayStart, kHasStarted };
inline constexpr std::string_view kThinkStart = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

struct Tool {
  std::string name;
  Json parameters;
  bool is_strict = false;
};

/// The tools that an answer may call.
struct Toolbox {
  ToolFormat format;
  std::vector<Tool> tools;
  bool must_call = false;
  bool may_call_several = true;

  /// For an answer that is calls, or else a value of the schema, or any text if that is null. Arguments
  /// follow their schema if the tool is strict, and as far as Keel can if there must be a call.
  Result<std::optional<Grammar>> grammar(const Json& answer_schema, Thinking thinking) const;

  /// The calls in the end of an answer, without ids, as far as they are whole and proper.
  std::vector<ToolCall> read_calls(std::string_view text) const;
};

}  // namespace keel::server
