#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

// Each asks the program for its commands and options, so it never goes out of date. Other words are files.
constexpr std::string_view kBash = R"sh(_keel() {
  local word=${COMP_WORDS[COMP_CWORD]} words
  if ((COMP_CWORD == 1)); then
    words=$("$1" --list-commands)
  elif [[ $word == -* ]]; then
    words=$("$1" "${COMP_WORDS[1]}" --list-options 2>/dev/null)
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _keel keel
)sh";

constexpr std::string_view kZsh = R"sh(_keel() {
  if ((CURRENT == 2)); then
    compadd -- $($words[1] --list-commands)
  elif [[ $PREFIX == -* ]]; then
    compadd -- $($words[1] $words[2] --list-options 2>/dev/null)
  else
    _files
  fi
}
compdef _keel keel
)sh";

constexpr std::string_view kFish =
    R"sh(complete -c keel -f -n __fish_use_subcommand -a '(keel --list-commands)'
complete -c keel -f -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)' \
  -a '(keel (commandline -opc)[2] --list-options 2>/dev/null)'
)sh";

Status print_completion(CommandLine& line) {
  std::string_view script;
  line.set_operand([&](std::string_view shell) {
    script = shell == "bash" ? kBash : shell == "zsh" ? kZsh : shell == "fish" ? kFish : "";
    return Status();
  });
  line.add_check(
      [&] { return script.empty() ? error(kInvalid, "name a shell: bash, zsh or fish") : Status(); });
  KEEL_TRY(line.parse());
  return print(script);
}

}  // namespace

const Command kCompletion = {
    {"completion", "Print the script that completes keel's words in bash, zsh or fish",
     "Example:\n  keel completion bash > ~/.local/share/bash-completion/completions/keel"},
    print_completion};

}  // namespace keel::cli
