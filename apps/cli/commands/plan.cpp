#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "runtime/context_plan.h"
#include "runtime/plan_report.h"

namespace keel::cli {
namespace {

using engine::PlanReport;
constexpr Align kRight = Align::kRight;
constexpr double kGiga = 1e9;
constexpr double kGigabit = kGiga / 8;
constexpr double kMicro = 1e-6;
constexpr std::int32_t kMostRanks = 256;

struct Section {
  std::string_view kind;
  std::string_view title;
  std::vector<Row> rows;
};

Field size_field(std::string_view name, std::uint64_t bytes, Format format) {
  return {name, format == Format::kMarkdown ? Cell(format_bytes(bytes)) : Cell(bytes), kRight};
}

std::vector<Section> sections_of(const PlanReport& report, Format format) {
  const auto size = [&](std::string_view name, std::uint64_t bytes) {
    return size_field(name, bytes, format);
  };
  const Section context{"context",
                        "Context",
                        {{{"n_ctx", report.options.length, kRight},
                          {"n_ubatch", report.options.pass_tokens, kRight},
                          size("host_buffers", report.host_bytes),
                          {"n_parallel", report.options.sequences, kRight},
                          {"pool_tokens", report.pool_tokens, kRight},
                          size("extra_cache", report.extra_cache_bytes)}}};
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
  std::vector<Section> sections = {context};
  if (!report.devices.empty()) sections.insert(sections.end(), {devices, transfers, fallbacks});
  if (report.streamed_bytes > 0) {
    sections.push_back(
        {"streaming",
         "Experts that stream from the file",
         {{size("streamed", report.streamed_bytes), size("expert_cache", report.expert_cache_bytes)}}});
  }
  return sections;
}

void add_estimate(const engine::CostEstimate& estimate, const engine::Rates& rates, Format format,
                  std::vector<Section>& sections) {
  const auto size = [&](std::string_view name, std::uint64_t bytes) {
    return size_field(name, bytes, format);
  };
  const auto real = [&](std::string_view name, double value) {
    return Field{name, format == Format::kMarkdown ? Cell(fmt::format("{:.4g}", value)) : Cell(value),
                 kRight};
  };
  Section ranks{"rank", "Ranks"};
  for (const auto& [share, weights, state] : estimate.ranks)
    ranks.rows.push_back({{"rank", ranks.rows.size(), kRight},
                          real("share", share),
                          size("weights", weights),
                          size("kv_cache", state)});
  Section collectives{"collective", "Collectives per token"};
  for (const auto& [name, count, bytes, sent] : estimate.collectives)
    collectives.rows.push_back(
        {{"op", name}, {"count", count, kRight}, size("bytes", bytes), size("sent", sent)});
  const Section assumed{"assumption",
                        "Assumed of each rank",
                        {{real("link_gbit_s", rates.link_bytes_per_second / kGigabit),
                          real("link_latency_us", rates.link_latency_seconds / kMicro),
                          real("memory_gb_s", rates.memory_bytes_per_second / kGiga),
                          real("compute_gop_s", rates.operations_per_second / kGiga)}}};
  Section speeds{"prediction", "Predicted for MPI ranks and a short context (a model, not a measurement)"};
  for (const auto& [test, speed] : {std::pair{"prompt", estimate.prompt}, {"decode", estimate.decode}}) {
    speeds.rows.push_back({{"test", std::string_view(test)},
                           real("tokens_s", speed.together),
                           real("one_rank_tokens_s", speed.alone),
                           real("network_share", speed.network_share)});
  }
  sections.insert(sections.end(), {ranks, collectives, assumed, speeds});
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
  constexpr std::string_view kColumns =
      "n_ctx n_ubatch host_buffers device layers weights kv_cache scratch total free programs from to op "
      "count "
      "bytes first rank share sent link_gbit_s link_latency_us memory_gb_s compute_gop_s test tokens_s "
      "one_rank_tokens_s network_share n_parallel pool_tokens extra_cache streamed expert_cache";
  TablePrinter table(format);
  for (const Section& section : sections) {
    for (const Row& row : section.rows) {
      Row wide = {{"kind", section.kind}};
      for (const std::string_view column : split(kColumns, ' ')) {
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

void add_rate_options(CommandLine& line, engine::Rates& rates) {
  const auto add = [&](const char* name, const char* unit_name, std::string_view help, double& rate,
                       double unit) {
    line.add_value(name, unit_name, fmt::format("{} (default: {:g})", help, rate / unit),
                   [&rate, unit](std::string_view text) -> Status {
                     KEEL_ASSIGN(const float value, parse_real(text, 0.001F, 1e9F));
                     rate = value * unit;
                     return {};
                   });
  };
  add("--link-bandwidth", "GBIT/S", "Of each rank's network link", rates.link_bytes_per_second, kGigabit);
  add("--link-latency", "US", "Of a message, one way", rates.link_latency_seconds, kMicro);
  add("--memory-bandwidth", "GB/S", "At which a rank reads its weights", rates.memory_bytes_per_second,
      kGiga);
  add("--compute", "GOP/S", "At which a rank multiplies and adds", rates.operations_per_second, kGiga);
}

Status print_plan(CommandLine& line) {
  EngineFlags flags;
  Format format = Format::kMarkdown;
  flags.declare(line, "Context length (default: the model's, shrunk to fit)");
  std::optional<std::int32_t> slots;
  line.add_value("-np,--parallel", "N", "Show the plan of 'keel serve' for N requests at once",
                 into_integer(slots, 1, 256));
  CacheFlags cache;
  SpeculationFlags speculation;
  cache.declare_memory(line);
  speculation.declare(line);
  std::optional<std::int32_t> ranks;
  line.add_value("--ranks", "N", "Show only a tensor split over N machines",
                 into_integer(ranks, 1, kMostRanks));
  engine::Rates rates;
  add_rate_options(line, rates);
  add_format_option(line, format);
  KEEL_TRY(parse_and_join(line));

  const std::vector<float> shares = ranks ? flags.take_shares() : std::vector<float>();
  KEEL_ASSIGN(const Model model, flags.open_model());
  ContextOptions options{
      .length = flags.length().value_or(0), .sequences = slots.value_or(1), .cache_bytes = 0};
  if (slots && model.info().task == ModelTask::kGenerate) {
    KEEL_ASSIGN(options.cache_bytes, engine::usual_cache_bytes(model, options));
  }
  KEEL_ASSIGN(options, speculation.added_to(flags.completed(cache.added_to(options))));
  KEEL_ASSIGN(const PlanReport report,
              ranks ? engine::report_ranks(model, options, rates, *ranks, shares)
                    : engine::report_plan(model, options, engine::Paging::kShared, rates));
  std::vector<Section> sections = sections_of(report, format);
  if (report.estimate) add_estimate(*report.estimate, rates, format, sections);
  return format == Format::kMarkdown ? print_for_people(sections) : print_for_programs(sections, format);
}

}  // namespace

const Command kPlan = {{"plan", "Show where a model would go, without loading it",
                        "The plan is that of 'keel run' with the same options, or with -np that of 'keel "
                        "serve'.\nWith -sm tensor, it also predicts the speed.\n\n"
                        "Example:\n  keel plan -m model.gguf --device opencl:0:memory=512M,cpu -c 4096"},
                       print_plan};

}  // namespace keel::cli
