#include "cli/flags/common_flags.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

enum class Treatment : std::uint8_t {
  kAccept,  ///< It asks for what Keel does anyway.
  kIgnore,  ///< The results are the same without it.
  kRefuse,  ///< The results would differ.
};
using enum Treatment;

struct FlagGroup {
  Treatment treatment;
  std::string_view reason;
  /// Separated by spaces, and each one's spellings by commas. `=VALUE` is a value that turns the
  /// feature off, and so is accepted.
  std::string_view flags;
};

constexpr std::string_view kFusedAttention = "attention is always fused";

constexpr std::array kFlagGroups = std::to_array<FlagGroup>({
    {kAccept, "",
     "--deterministic -no-cnv,--no-conversation --no-jinja --no-context-shift --no-warmup --simple-io --perf "
     "--show-timings --repack -kvo,--kv-offload --op-offload -ndio,--no-direct-io --no-log-prefix "
     "--no-log-timestamps --no-mmproj,--no-mmproj-auto --ids"},
    {kIgnore, "it has no effect on this command",
     "-t,--threads -c,--ctx-size -b,--batch-size -ub,--ubatch-size -dev,--device -n,--predict,--n-predict "
     "-ngl,--gpu-layers,--n-gpu-layers -sm,--split-mode -ts,--tensor-split "
     "-ot,--override-tensor -cmoe,--cpu-moe -ncmoe,--n-cpu-moe=0 --rpc --rpc-timeout --rpc-retry "
     "-s,--seed --temp,--temperature --top-k --top-p --min-p --repeat-last-n --repeat-penalty "
     "--presence-penalty --frequency-penalty --ignore-eos --no-display-prompt --no-perf,--no-show-timings"},
    {kIgnore, "the prompt is taken as it is, without a chat template", "--jinja -st,--single-turn"},
    {kIgnore, "reasoning is shown as it comes, and --chat-template-kwargs can turn it off",
     "--reasoning-format --reasoning-budget -rea,--reasoning"},
    {kIgnore, "on a terminal, a line that ends in a backslash goes on", "-mli,--multiline-input"},
    {kIgnore, "weights are mapped, and copied only where that is faster",
     "--no-mmap -mmp,--mmap=1 --mlock -dio,--direct-io=0 -nr,--no-repack --no-host=0"},
    {kIgnore, "--device, -ts and -ngl decide where the model runs",
     "-mg,--main-gpu -nkvo,--no-kv-offload=0 -nopo,--no-op-offload=0"},
    {kIgnore, "an unset context size always shrinks to fit",
     "-fit,--fit=on -fitt,--fit-target -fitc,--fit-ctx"},
    {kIgnore, "-t sets the one thread count; use taskset, numactl and nice to place the threads",
     "-tb,--threads-batch -C,--cpu-mask -Cr,--cpu-range --cpu-strict --prio --poll -Cb,--cpu-mask-batch "
     "-Crb,--cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa"},
    {kIgnore, "generation stops when the context is full", "--context-shift --keep"},
    {kIgnore, "the KV cache has no such setting",
     "--swa-full -dt,--defrag-thold -kvu,--kv-unified -no-kvu,--no-kv-unified -np,--parallel=1 "
     "-cram,--cache-ram --prompt-cache --prompt-cache-all --prompt-cache-ro"},
    {kIgnore, "diagnostics are plain text on standard error",
     "-co,--color --log-colors --log-file --log-prefix --log-timestamps -lv,--verbosity,--log-verbosity "
     "--verbose-prompt -ptc,--print-token-count --progress -oe,--output-err"},
    {kIgnore, "every row of logits is checked instead", "--check-tensors"},
    {kIgnore, "only benchmarks warm up", "--warmup"},
    {kIgnore, "it tunes a sampler that Keel does not have",
     "--dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker --xtc-threshold "
     "--dynatemp-exp --mirostat-lr --mirostat-ent --adaptive-decay -bs,--backend-sampling"},
    {kRefuse, "Keel samples with logit bias, penalties, top-k, top-p, min-p and temperature, in that order",
     "--samplers --sampler-seq,--sampling-seq --top-nsigma,--top-n-sigma=-1 --xtc-probability=0 "
     "--typical,--typical-p=1 --dry-multiplier=0 --dynatemp-range=0 --mirostat=0 --adaptive-target=-1"},
    {kRefuse, "'run' and 'chat' take --json-schema, and a request to 'serve' takes response_format",
     "--grammar --grammar-file -j,--json-schema -jf,--json-schema-file"},
    {kIgnore, "each connection has a thread, fixed time limits and the longest cached prefix",
     "--threads-http -to,--timeout --cache-reuse -sps,--slot-prompt-similarity"},
    {kRefuse, "put a reverse proxy in front of the server", "--ssl-key-file --ssl-cert-file --api-prefix"},
    {kRefuse, "a conversation takes 'keel chat', which frames each turn with the model's template",
     "-cnv,--conversation -i,--interactive -if,--interactive-first "
     "-sys,--system-prompt -sysf,--system-prompt-file --chat-template --chat-template-file "
     "--chat-template-kwargs --in-prefix --in-prefix-bos --in-suffix"},
    {kRefuse, "this command has no choice of KV cache", "-ctk,--cache-type-k=f16 -ctv,--cache-type-v=f16"},
    {kRefuse, "the model's file decides that",
     "--rope-scaling --rope-scale=1 --rope-freq-base=0 --rope-freq-scale=1 --yarn-orig-ctx=0 "
     "--yarn-ext-factor=-1 --yarn-attn-factor=-1 --yarn-beta-slow=-1 --yarn-beta-fast=-1 -gan,--grp-attn-n=1 "
     "-gaw,--grp-attn-w=512 --override-kv"},
    {kRefuse, "Keel runs one plain text model. Merge a LoRA adapter into its model first",
     "--lora --lora-scaled --control-vector --control-vector-scaled --control-vector-layer-range "
     "-mm,--mmproj --image --audio -md,--model-draft -embd,--embeddings=0"},
    {kRefuse, "give a local path with -m, or a model on the hub with -hf OWNER/NAME:QUANT",
     "-mu,--model-url -dr,--docker-repo -hff,--hf-file"},
    {kRefuse, "Keel measures plain perplexity only",
     "--hellaswag --winogrande --multiple-choice --kl-divergence --kl-divergence-base,--save-all-logits "
     "--ppl-stride=0 --ppl-output-type=0"},
});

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
                const bool is_off = !off.empty() && same_value(value, off);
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

  declare_checked(
      line, "-fa,--flash-attn", Takes::kOptionalValue, kFusedAttention, [](std::string_view item) {
        return item.empty() ? Status()
                            : parse_choice(item, {"on", "off", "auto", "1", "0", "true", "false"}).status();
      });
  for (const FlagGroup& group : kFlagGroups) declare_group(line, group);
  return line.parse();
}

}  // namespace keel::cli
