#include "base/errors.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/console.h"
#include "cli/model_flags.h"
#include "engine/plan_report.h"

namespace keel::cli {
namespace {

using engine::PlanReport;
constexpr Align kRight = Align::kRight;

struct Section {
  std::string_view kind;
  std::string_view title;
  std::vector<Row> rows;
};

std::vector<Section> sections_of(const PlanReport& report, Format format) {
  const auto size = [&](std::string_view name, std::uint64_t bytes) {
    return Field{name, format == Format::kMarkdown ? Cell(format_bytes(bytes)) : Cell(bytes), kRight};
  };
  const Section context{"context",
                        "Context",
                        {{{"n_ctx", report.options.length, kRight},
                          {"n_ubatch", report.options.pass_tokens, kRight},
                          size("host_buffers", report.host_bytes)}}};
  Section devices{"device", "Devices"};
  for (const auto& [device, layers, bytes, free, programs] : report.devices) {
    devices.rows.push_back({{"device", device},
                            {"layers", layers},
                            size("weights", bytes.weights),
                            size("kv_cache", bytes.state),
                            size("scratch", bytes.arena),
                            size("total", bytes.total()),
                            size("free", free),
                            {"programs", programs, kRight}});
  }
  Section transfers{"transfer", "Transfers per token"};
  for (const auto& [from, to, count, bytes] : report.traffic) {
    transfers.rows.push_back({{"from", from}, {"to", to}, {"count", count, kRight}, size("bytes", bytes)});
  }
  Section fallbacks{"fallback", "Ops that fall back"};
  for (const auto& [from, to, op, count, first] : report.fallbacks) {
    fallbacks.rows.push_back(
        {{"from", from}, {"to", to}, {"op", to_string(op)}, {"count", count, kRight}, {"first", first}});
  }
  return {context, devices, transfers, fallbacks};
}

Status print_for_people(const std::vector<Section>& sections) {
  for (const Section& section : sections) {
    KEEL_TRY(print(fmt::format("{}{}:{}\n", &section == &sections.front() ? "" : "\n", section.title,
                               section.rows.empty() ? " none" : "\n")));
    KEEL_TRY(print_table(Format::kMarkdown, section.rows));
  }
  return {};
}

/// One table, so that the output is one document. Its columns are the same for every plan.
Status print_for_programs(const std::vector<Section>& sections, Format format) {
  constexpr std::string_view kColumns[] = {
      "n_ctx", "n_ubatch", "host_buffers", "device", "layers", "weights", "kv_cache", "scratch", "total",
      "free",  "programs", "from",         "to",     "op",     "count",   "bytes",    "first"};
  TablePrinter table(format);
  for (const Section& section : sections) {
    for (const Row& row : section.rows) {
      Row wide = {{"kind", section.kind}};
      for (const std::string_view column : kColumns) {
        wide.push_back({column});
        for (const Field& field : row) {
          if (field.name == column) wide.back() = field;
        }
      }
      KEEL_TRY(table.add(wide));
    }
  }
  return table.finish();
}

Status print_plan(CommandLine& line) {
  EngineFlags flags;
  Format format = Format::kMarkdown;
  flags.declare(line, "Context length (default: the model's, shrunk to fit)");
  add_format_option(line, format);
  KEEL_TRY(parse_with_common_flags(line));

  KEEL_ASSIGN(const Model model, flags.open_model());
  KEEL_ASSIGN(
      const PlanReport report,
      engine::report_plan(model, flags.completed({.length = flags.length().value_or(0), .pass_logits = 1})));
  const std::vector<Section> sections = sections_of(report, format);
  return format == Format::kMarkdown ? print_for_people(sections) : print_for_programs(sections, format);
}

}  // namespace

const Command kPlan = {{"plan", "Show where a model would go, without loading it",
                        "The plan is that of 'keel run' with the same options.\n\n"
                        "Example:\n  keel plan -m model.gguf --device opencl:0:memory=512M,cpu -c 4096"},
                       print_plan};

}  // namespace keel::cli
