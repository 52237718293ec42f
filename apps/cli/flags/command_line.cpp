// The only file that includes CLI11, which is slow to compile.

#include "cli/flags/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/overwrites.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

using Declared = std::map<const CLI::Option*, const Option*>;

/// The first long spelling, under which CLI11 knows the option.
std::string long_name(const Option& option) {
  const std::size_t begin = option.spellings.find("--");
  return option.spellings.substr(begin, option.spellings.find(',', begin) - begin);
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool looks_like_option(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && !is_digit(word[1]);
}

/// Shows every spelling, also those that CLI11 cannot express.
class HelpFormatter final : public CLI::Formatter {
 public:
  explicit HelpFormatter(const Declared& declared) : declared_(declared) { column_width(32); }

  std::string make_option_name(const CLI::Option* option, bool /*is_positional*/) const override {
    return join(split(declared_.at(option)->spellings, ','), ", ");
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return " " + declared_.at(option)->value_name;
  }

 private:
  const Declared& declared_;
};

CLI::Option* declare(CLI::App& app, const Option& option) {
  CLI::Option* declared = option.takes == Takes::kNothing ? app.add_flag(long_name(option))
                                                          : app.add_option(long_name(option))->expected(1);
  declared->description(option.help)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  return option.help.empty() ? declared->group("") : declared;
}

}  // namespace

void CommandLine::add_value(std::string spellings, std::string value_name, std::string help, Setter set) {
  add({std::move(spellings), Takes::kValue, std::move(value_name), std::move(help), std::move(set)});
}

void CommandLine::add_output(std::string spellings, std::string value_name, std::string help, Setter set) {
  add_value(std::move(spellings), std::move(value_name), std::move(help), std::move(set));
  options_.back().is_output = true;
}

void CommandLine::add_flag(std::string spellings, std::string help, std::function<void()> set) {
  add({.spellings = std::move(spellings),
       .help = std::move(help),
       .set = [set = std::move(set)](std::string_view) {
         set();
         return Status();
       }});
}

void CommandLine::add_action(std::string spellings, std::string help, std::function<Status()> action) {
  add({.spellings = std::move(spellings),
       .help = std::move(help),
       .set = [this, action = std::move(action)](std::string_view) { return answer(action()); }});
}

Status CommandLine::answer(const Status& outcome) {
  KEEL_TRY(outcome);
  stage_ = Stage::kAnswered;
  return {StatusCode::kCancelled, {}};
}

const Option* CommandLine::find(std::string_view spelling) const {
  for (const Option& option : options_) {
    if (option.spellings.find(spelling) == std::string::npos) continue;
    for (const std::string_view known : split(option.spellings, ',')) {
      if (known == spelling) return &option;
    }
  }
  return nullptr;
}

/// CLI11 would read llama.cpp's `-ngl` as `-n gl`, so each option is renamed to its long form. Values
/// are stepped over, and each ends up as an argument of its own.
Result<std::vector<std::string>> CommandLine::standard_arguments() const {
  std::vector<std::string> standard;
  for (auto next = arguments_.begin(); next != arguments_.end();) {
    const std::string& word = *next++;
    if (!looks_like_option(word)) {
      return error(StatusCode::kInvalidArgument,
                   "unexpected argument '{}'. Every value follows its option, as in -m PATH, and text with "
                   "spaces needs quotes.",
                   printable(word));
    }
    std::size_t value_start = word.find('=');
    std::string name = word.substr(0, value_start);
    if (value_start != std::string::npos) ++value_start;
    if (name.starts_with("--")) std::replace(name.begin(), name.end(), '_', '-');
    const Option* option = find(name);
    if (option == nullptr && word.size() > 2 && is_digit(word[2])) {  // As in -t4.
      option = find(word.substr(0, 2));
      value_start = 2;
    }
    if (option == nullptr) return error(StatusCode::kInvalidArgument, "unknown option {}", printable(name));

    standard.push_back(long_name(*option));
    const bool has_next = next != arguments_.end();
    if (value_start != std::string::npos) {
      if (option->takes == Takes::kNothing) {
        return error(StatusCode::kInvalidArgument, "{} takes no value", printable(name));
      }
      standard.push_back(word.substr(value_start));
    } else if (option->takes == Takes::kValue) {
      if (!has_next) return error(StatusCode::kInvalidArgument, "{} needs a value", name);
      standard.push_back(*next++);
    } else if (option->takes == Takes::kOptionalValue) {
      standard.push_back(has_next && !looks_like_option(*next) ? *next++ : "");
    }
  }
  return standard;
}

Status CommandLine::list_options() const {
  std::string lines;
  for (const Option& option : options_) {
    if (!option.help.empty()) lines += join(split(option.spellings, ','), "\n") + "\n";
  }
  return print(lines);
}

Status CommandLine::apply(const Option& option, const std::string& value, std::string_view source) {
  given_.emplace_back(long_name(option), option.takes == Takes::kNothing ? "" : value);
  return option.set(value).within(source);
}

Status CommandLine::apply_variables(std::span<const Option* const> given) {
  const auto is_given = [&](std::string_view spelling) {
    return std::ranges::count(given, find(spelling)) > 0;
  };
  for (const Variable& variable : variables_) {
    if (is_given(variable.spelling) || std::ranges::any_of(variable.rivals, is_given)) continue;
    const Option& option = *find(variable.spelling);
    if (!option.help.empty()) print_note(fmt::format("taking {} from {}", variable.spelling, variable.name));
    KEEL_TRY(apply(option, variable.value, variable.name));
  }
  return {};
}

Status CommandLine::check_outputs() const {
  std::vector<NamedFile> inputs;
  std::vector<NamedFile> outputs;
  for (const auto& [spelling, value] : given_) {
    const Option& option = *find(spelling);
    if (option.is_output) {
      outputs.push_back({spelling, value});
    } else if (option.value_name.starts_with("FILE") || option.value_name.starts_with("PATH")) {
      inputs.push_back({spelling, value});
      if (!option.value_name.ends_with(",...")) continue;
      const bool has_suffixes = option.value_name.find(':') != std::string::npos;
      for (const std::string_view item : list_items(value))
        inputs.push_back({spelling, std::string(has_suffixes ? item.substr(0, item.rfind(':')) : item)});
    }
  }
  return check_nothing_is_overwritten(inputs, outputs);
}

Status CommandLine::parse() {
  if (set_operand_ && !arguments_.empty() && !looks_like_option(arguments_.front())) {
    KEEL_TRY(set_operand_(arguments_.front()));
    arguments_.erase(arguments_.begin());
  }
  add_action("--list-options", "", [this] { return list_options(); });
  CLI::App app(std::string(usage_.summary), fmt::format("keel {}", usage_.name));
  add_action("-h,--help,--usage", "Print this help", [&app] { return print(app.help()); });
  Declared declared;
  app.set_help_flag();
  app.footer(std::string(usage_.details));
  app.formatter(std::make_shared<HelpFormatter>(declared));
  for (const Option& option : options_) declared[declare(app, option)] = &option;

  KEEL_ASSIGN(std::vector<std::string> arguments, standard_arguments());
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& failure) {
    return {StatusCode::kInvalidArgument, failure.what()};
  }
  if (app.count("--help") > 0) return options_.back().set({});

  std::vector<const Option*> in_arguments;
  for (const CLI::Option* given : app.parse_order()) in_arguments.push_back(declared.at(given));
  std::map<const CLI::Option*, std::size_t> uses;
  for (const CLI::Option* given : app.parse_order()) {
    const Option& option = *declared.at(given);
    KEEL_TRY(apply(option, given->results().at(uses[given]++), join(split(option.spellings, ','), "/")));
  }
  KEEL_TRY(apply_variables(in_arguments));
  KEEL_TRY(check_outputs());
  for (const auto& check : checks_) KEEL_TRY(check());
  stage_ = Stage::kParsed;
  return {};
}

}  // namespace keel::cli
