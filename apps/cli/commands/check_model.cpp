#include "cli/commands/check_model.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/byte_order.h"
#include "base/errors.h"
#include "cache/cache_manager.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "conformance/divergence.h"
#include "formats/npy.h"
#include "models/model.h"
#include "runtime/context_plan.h"

namespace keel::cli {
namespace {

using conformance::Bytes;
using conformance::Comparison;
using conformance::Divergence;
using conformance::Outcome;

constexpr std::string_view kDefaultPrompt = "The capital of France is";
/// Every value of a pass is kept, and `reference` is slow.
constexpr std::size_t kMaxTokens = 64;

Result<std::vector<Token>> choose_tokens(const ModelSource& source, const Prompt& prompt) {
  KEEL_ASSIGN(const Model model, source.open({.devices = {{"reference"}}}));
  KEEL_ASSIGN(const std::string text, prompt.given() ? prompt.read() : std::string(kDefaultPrompt));
  Result<std::vector<Token>> tokens = model.tokenize(text);
  const std::size_t most = std::min(kMaxTokens, static_cast<std::size_t>(model.info().context_length));
  if (!prompt.given()) {
    if (!tokens.ok()) tokens = std::vector<Token>(5, model.info().vocab_size / 2);
    tokens->resize(std::min({tokens->size(), most, std::size_t{6}}));
  }
  if (!tokens.ok() || (!tokens->empty() && tokens->size() <= most)) return tokens;
  if (tokens->empty()) return Status(StatusCode::kOutOfRange, "the prompt is empty");
  return error(StatusCode::kOutOfRange, "the prompt has {} tokens, and a check takes at most {}. Shorten it.",
               tokens->size(), most);
}

Status write_npy(const std::string& path, const Outcome& outcome) {
  std::vector<float> values;
  if (outcome.type.dtype != DType::kI32) values = values_of(outcome);
  for (std::size_t at = 0; outcome.type.dtype == DType::kI32 && at < outcome.bytes.size(); at += 4)
    values.push_back(static_cast<float>(load<std::int32_t>(&outcome.bytes[at])));
  const Shape& shape = outcome.type.shape;
  KEEL_ASSIGN(formats::NpyWriter file, formats::NpyWriter::create(path, shape.row_count(), shape.row_size()));
  KEEL_TRY(file.write(values));
  return file.commit();
}

Status dump(const std::string& folder, const Divergence& divergence) {
  KEEL_TRY(write_npy(folder + "/expected.npy", divergence.expected));
  KEEL_TRY(write_npy(folder + "/actual.npy", divergence.actual));
  for (std::size_t i = 0; i < divergence.operands.size(); ++i) {
    const Outcome& operand = divergence.operands[i];
    const std::string path = fmt::format("{}/operand{}.npy", folder, i);
    KEEL_TRY(write_npy(path, operand));
    print_note(fmt::format("{} is {} {}", path, to_string(operand.type), operand.name));
  }
  print_note(fmt::format("the results are {0}/expected.npy and {0}/actual.npy", folder));
  return {};
}

/// One line for each op and type, such as "matmul Q6_K: 30, from blk.0.ffn_down on".
std::vector<std::string> describe_fallbacks(const Graph& graph, std::span<const Value> fallbacks) {
  std::map<std::string, std::vector<Value>> kinds;
  for (const Value value : fallbacks) {
    const Node& node = graph[value];
    std::string kind(to_string(node.op));
    const auto typed = std::find_if(node.inputs.begin(), node.inputs.end(), [&](Value input) {
      return graph[input].type.dtype != DType::kF32 && graph[input].type.dtype != DType::kI32;
    });
    kind.append(" ").append(info(typed == node.inputs.end() ? DType::kF32 : graph[*typed].type.dtype).name);
    kinds[kind].push_back(value);
  }
  std::vector<std::string> lines;
  for (const auto& [kind, values] : kinds) {
    const std::string& name = graph[values[0]].name;
    lines.push_back(fmt::format("{}: {}, from {} on", kind, values.size(),
                                name.empty() ? fmt::format("%{}", values[0].id) : name));
  }
  return lines;
}

Result<HostBuffer> input_values(const models::InputSource& source, const engine::BatchPlan& plan,
                                std::size_t bytes) {
  if (const auto* input = std::get_if<models::Input>(&source))
    return HostBuffer::copy_of(plan.buffer(*input).bytes().first(bytes));
  KEEL_ASSIGN(HostBuffer values, HostBuffer::allocate(bytes));
  KEEL_TRY(std::get<models::ComputedInput>(source).fill(plan.view(), values.mutable_data()));
  return values;
}

/// What the passes have found so far.
struct Findings {
  std::size_t agreed = 0;
  std::size_t declined = 0;
  double logits_error = 0;
  std::vector<std::string> fallbacks;
  Comparison last;
  std::string diverging_op;

  /// Appends the tokens to sequence 0, with the last one's logits.
  Status add_pass(const models::Model& model, const Device& device, engine::CacheManager& cache,
                  std::span<const Token> tokens) {
    models::Capacity capacity = cache.layout().capacity(std::ssize(tokens), 1);
    KEEL_ASSIGN(engine::BatchPlan plan, engine::BatchPlan::create(capacity.pass));
    KEEL_TRY(cache.begin(0, {}));
    for (const Token& token : tokens) KEEL_TRY(cache.add(plan, {token, 0, &token == &tokens.back()}));
    cache.finish_pass(plan);
    cache.commit();
    // The comparison runs a graph at its capacity.
    for (std::size_t i = 0; i < models::kDimensions; ++i)
      capacity.pass.values[i] = std::max<std::int64_t>(plan.live.values[i], 1);
    KEEL_ASSIGN(const models::ForwardPass pass, model.forward_pass(capacity));
    const Graph& graph = pass.graph;
    std::map<std::string, HostBuffer> inputs;
    for (const Value parameter : graph.parameters()) {
      const Node& node = graph[parameter];
      if (node.op != Op::kInput) continue;
      KEEL_ASSIGN(HostBuffer values, input_values(pass.inputs[inputs.size()], plan, node.type.bytes()));
      inputs[node.name] = std::move(values);
    }
    std::map<std::string, Bytes> states = std::move(last.states);
    const exec::WeightSource source = [&](const Node& node) -> Result<HostBuffer> {
      if (node.op == Op::kWeight) return model.weight(node);
      if (node.op == Op::kState) return HostBuffer::copy_of(states[node.name]);
      return inputs.at(node.name);
    };
    KEEL_ASSIGN(last, conformance::find_divergence(graph, source, device, show_progress));
    agreed += last.agreed;
    declined += last.declined;
    logits_error = std::max(logits_error, last.output_error);
    fallbacks = describe_fallbacks(graph, last.fallbacks);
    if (last.divergence) diverging_op = to_string(graph, last.divergence->value);
    return model.file().verify();
  }

  Status print_as(Format format, const std::string& device_name) const {
    const std::optional<Divergence>& divergence = last.divergence;
    Row row = {
        {"device", device_name},
        {"passed", agreed, Align::kRight},
        {"failed", divergence ? 1 : 0, Align::kRight},
        {"unsupported", declined, Align::kRight},
        {"logits_error", divergence && divergence->alone ? Cell() : Cell(static_cast<float>(logits_error))}};
    if (format != Format::kMarkdown) {
      row.push_back({"first_divergence", divergence ? Cell(diverging_op) : Cell()});
      row.push_back({"fallbacks", Cell::list(fallbacks)});
      return print_record(format, row);
    }
    KEEL_TRY(print_record(format, row));
    std::string text =
        fallbacks.empty() ? "\nNo op falls back to the CPU.\n" : "\nThese ops fall back to the CPU:\n";
    for (const std::string& line : fallbacks) text += "- " + line + "\n";
    return print(text + (divergence ? "\nThe first op that diverges: " + diverging_op + "\n" : ""));
  }
};

}  // namespace

void ModelCheck::declare(CommandLine& line) {
  source_.declare_optional(line);
  prompt_.declare(line, Prompt::Files::kAsText);
  line.add_value("--dump", "DIR", "Where the diverging op's operands and results go, as .npy",
                 into_text(dump_folder_));
  line.add_check([this]() -> Status {
    if (given() || (dump_folder_.empty() && !prompt_.given())) return {};
    return {StatusCode::kInvalidArgument, "--dump and a prompt need a model (-m PATH or -hf OWNER/NAME)"};
  });
}

Status ModelCheck::run(const std::string& device_name, const Device& device, Format format) const {
  KEEL_ASSIGN(const std::vector<Token> tokens, choose_tokens(source_, prompt_));
  KEEL_ASSIGN(formats::ModelFile file, source_.open_file());
  KEEL_ASSIGN(const models::Model model, models::Model::create(std::move(file)));
  if (std::error_code failure; !dump_folder_.empty()) {
    std::filesystem::create_directories(dump_folder_, failure);
    if (failure) return system_failure(failure.value(), "cannot create " + dump_folder_);
  }

  // Devices have other kernels for one token than for many, so the last token is a pass of its own.
  KEEL_ASSIGN(const engine::ContextPlan context,
              engine::outline_context(model, {}, engine::Paging::kReserved,
                                      static_cast<std::int32_t>(tokens.size())));
  engine::CacheManager cache(context.layout);
  Findings findings;
  const std::size_t last = tokens.size() - 1;
  if (last > 0) KEEL_TRY(findings.add_pass(model, device, cache, std::span(tokens).first(last)));
  if (!findings.last.divergence) KEEL_TRY(findings.add_pass(model, device, cache, std::span(tokens).last(1)));
  KEEL_TRY(findings.print_as(format, device_name));

  if (const std::optional<Divergence>& divergence = findings.last.divergence) {
    if (!dump_folder_.empty()) KEEL_TRY(dump(dump_folder_, *divergence));
    return error(StatusCode::kInternal,
                 "{} diverges from reference at {}{}: the error is {:.3g}, and {} is allowed", device_name,
                 findings.diverging_op,
                 divergence->alone ? "" : ", though only in one program with the ops before it",
                 divergence->error, divergence->tolerance);
  }
  if (!dump_folder_.empty()) print_note("no op diverges, so nothing was dumped");
  if (findings.agreed > 0) return {};
  return error(StatusCode::kUnsupported, "no op passed: {} declines them all", device_name);
}

}  // namespace keel::cli
