#pragma once

#include "cli/flags/command_line.h"
#include "keel/engine/chat.h"

namespace keel::cli {

/// The options that say how a conversation is written out.
class ChatFlags {
 public:
  void declare(CommandLine& line);
  /// Reads the template's file, if one was named.
  Result<ChatOptions> options() const;

 private:
  /// Those of --chat-template-kwargs, with the ones that other options stand for.
  Result<std::string> variables() const;

  ChatOptions options_;
  std::optional<bool> reasons_;
  std::string effort_;
  std::string template_file_;
};

}  // namespace keel::cli
