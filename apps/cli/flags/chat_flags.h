#pragma once

#include "cli/flags/command_line.h"
#include "keel/engine/chat.h"

namespace keel::cli {

/// The options that say how a conversation is written out.
class ChatFlags {
 public:
  void declare(CommandLine& line);
  /// Reads the template's file, if one was named.
  Result<ChatRequest> request() const;
  std::int32_t reasoning_budget() const { return budget_; }

 private:
  /// Fails if --chat-template-kwargs contradicts another option.
  Status check_variables() const;

  ChatRequest request_;
  std::int32_t budget_ = -1;
  std::string template_file_;
};

}  // namespace keel::cli
