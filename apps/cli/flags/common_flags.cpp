#include "cli/flags/common_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/llama_cpp_flags.h"
#include "cli/flags/llama_cpp_variables.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

using enum Treatment;

bool same_value(std::string_view a, std::string_view b) {
  const std::optional<double> number = parse_number<double>(a);
  return number ? number == parse_number<double>(b) : ascii_lower(a) == b;
}

Status apply(Treatment treatment, std::string_view reason, std::string_view spellings,
             std::string_view value) {
  if (treatment == kRefuse) {
    const std::string subject = value.empty() ? "" : fmt::format("'{}' is ", printable(value));
    return error(StatusCode::kInvalidArgument, "{}not supported: {}.", subject, reason);
  }
  if (treatment == kIgnore) {
    print_note(fmt::format("ignoring {}{}{}: {}", join(split(spellings, ','), "/"), value.empty() ? "" : " ",
                           printable(value), reason));
  }
  return {};
}

void declare_group(CommandLine& line, const FlagGroup& group) {
  for (const std::string_view flag : split(group.flags, ' ')) {
    const std::size_t equals = flag.find('=');
    const std::string_view spellings = flag.substr(0, equals);
    const std::string_view off = equals == std::string_view::npos ? "" : flag.substr(equals + 1);
    const std::vector<std::string_view> names = split(spellings, ',');
    if (std::any_of(names.begin(), names.end(), [&](std::string_view name) { return line.declares(name); })) {
      continue;
    }
    line.add({.spellings = std::string(spellings),
              .takes = group.treatment == kAccept ? Takes::kNothing : Takes::kOptionalValue,
              .set = [&group, spellings, off](std::string_view value) {
                const bool is_off = std::ranges::any_of(
                    list_items(off, '|'), [&](std::string_view each) { return same_value(value, each); });
                return is_off ? Status() : apply(group.treatment, group.reason, spellings, value);
              }});
  }
}

/// A flag that is ignored, but whose value, or each value of its list, must make sense.
void declare_checked(CommandLine& line, std::string_view spellings, Takes takes, std::string_view reason,
                     Status (*check)(std::string_view)) {
  line.add({.spellings = std::string(spellings), .takes = takes, .set = [=](std::string_view value) {
              for (const std::string_view group : split(value, ',')) {
                for (const std::string_view item : split(group, '/')) KEEL_TRY(check(item));
              }
              return apply(kIgnore, reason, spellings, value);
            }});
}

}  // namespace

Status parse_with_common_flags(CommandLine& line) {
  line.add_flag("-v,--verbose,--log-verbose", "Print more diagnostics",
                [] { set_verbosity(Verbosity::kVerbose); });
  line.add_flag("--log-disable", "Print only results and errors", [] { set_verbosity(Verbosity::kQuiet); });
  line.add_action("--list-devices", "", [&line] {
    const WorkerFlags none;
    return print_devices(Format::kMarkdown, line.workers != nullptr ? *line.workers : none);
  });
  line.add_action("--version", "", print_version);

  declare_checked(line, "-fa,--flash-attn", Takes::kOptionalValue, "attention is always fused",
                  [](std::string_view item) {
                    return item.empty() ? Status()
                                        : parse_choice(item, {"on", "off", "auto", "1", "0", "true", "false",
                                                              "enabled", "disabled", "-1"})
                                              .status();
                  });
  for (const FlagGroup& group : kLlamaCppFlags) declare_group(line, group);
  add_llama_cpp_variables(line);
  return line.parse();
}

}  // namespace keel::cli
