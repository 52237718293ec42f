#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keel/base/status.h"

namespace keel::cli {

class WorkerFlags;

/// Takes an option's value. A failure is reported under the option's name.
using Setter = std::function<Status(std::string_view value)>;

enum class Takes : std::uint8_t {
  kNothing,
  kValue,          ///< The next argument, whatever it looks like.
  kOptionalValue,  ///< The next argument, unless it looks like an option. Absent is empty.
};

struct Option {
  /// Separated by commas, with at least one long one: "-ub,--ubatch-size".
  std::string spellings;
  Takes takes = Takes::kNothing;
  std::string value_name;
  std::string help;  ///< Empty hides the option.
  Setter set;
  bool is_output = false;  ///< Its value names a file that the command replaces.
};

/// An option's value that comes from the environment.
struct Variable {
  std::string name;
  std::string spelling;
  std::string value;
  std::vector<std::string> rivals;  ///< The spellings of other options that settle the same thing.
};

/// What --help says about a command.
struct Usage {
  std::string_view name;
  std::string_view summary;
  std::string_view details;  ///< Follows the options, and holds an example.
};

/// The arguments of one command. The command declares its options, calls `parse`, and does its work.
class CommandLine {
 public:
  enum class Stage : std::uint8_t {
    kParsing,
    kAnswered,  ///< An option such as --help has done all that was asked.
    kParsed,
  };

  CommandLine(const Usage& usage, std::vector<std::string> arguments)
      : usage_(usage), arguments_(std::move(arguments)) {}

  void add(Option option) { options_.push_back(std::move(option)); }
  void add_value(std::string spellings, std::string value_name, std::string help, Setter set);
  /// An option that names a file to write. `parse` refuses one that the command also reads, which is any file
  /// named by an option whose value is called FILE or PATH.
  void add_output(std::string spellings, std::string value_name, std::string help, Setter set);
  void add_flag(std::string spellings, std::string help, std::function<void()> set);
  /// An option that, like --help, takes the place of the command.
  void add_action(std::string spellings, std::string help, std::function<Status()> action);
  /// Lets the first argument be a word that is no option.
  void set_operand(Setter set) { set_operand_ = std::move(set); }
  /// Runs after all options are set.
  void add_check(std::function<Status()> check) { checks_.push_back(std::move(check)); }
  /// Null if there is no such option.
  const Option* find(std::string_view spelling) const;
  bool declares(std::string_view spelling) const { return find(spelling) != nullptr; }
  /// Gives an option this value from an environment variable, unless the arguments have it or one of its
  /// `rivals`.
  void add_variable(Variable variable) { variables_.push_back(std::move(variable)); }

  /// Sets the options in the order in which they were given. Wrong usage fails with kInvalidArgument.
  /// It also fails at kAnswered, since the command must not go on.
  Status parse();
  Stage stage() const { return stage_; }
  std::string_view name() const { return usage_.name; }
  /// Each option that was set, by its first long spelling, and its value.
  const std::vector<std::pair<std::string, std::string>>& given() const { return given_; }

  /// Set by a command that takes --rpc, for --list-devices.
  const WorkerFlags* workers = nullptr;

 private:
  Status apply(const Option& option, const std::string& value, std::string_view source);
  Status apply_variables(std::span<const Option* const> given);
  Status check_outputs() const;
  Result<std::vector<std::string>> standard_arguments() const;
  Status list_options() const;
  Status answer(const Status& outcome);

  Usage usage_;
  std::vector<std::string> arguments_;
  std::vector<Option> options_;
  std::vector<Variable> variables_;
  Setter set_operand_;
  std::vector<std::function<Status()>> checks_;
  std::vector<std::pair<std::string, std::string>> given_;
  Stage stage_ = Stage::kParsing;
};

}  // namespace keel::cli
