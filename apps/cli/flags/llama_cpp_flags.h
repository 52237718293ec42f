#pragma once

#include <cstdint>
#include <string_view>

// What Keel does with each flag of llama.cpp's programs that a command does not declare itself.

namespace keel::cli {

enum class Treatment : std::uint8_t {
  kAccept,  ///< It asks for what Keel does anyway.
  kIgnore,  ///< The results are the same without it.
  kRefuse,  ///< The results would differ, or the server would be less protected than it was asked to be.
};

struct FlagGroup {
  Treatment treatment;
  std::string_view reason;
  /// Separated by spaces, and each one's spellings by commas. `=A|B` lists the values that ask for what Keel
  /// does anyway, and so are accepted.
  std::string_view flags;
};

inline constexpr FlagGroup kLlamaCppFlags[] = {
    {Treatment::kAccept, "",
     "--deterministic -no-cnv,--no-conversation --no-jinja --no-context-shift --no-warmup --simple-io --perf "
     "--show-timings --repack -kvo,--kv-offload --op-offload -ndio,--no-direct-io --no-log-prefix "
     "--no-log-timestamps --no-log-jsonl --no-mmproj,--no-mmproj-auto --no-mmproj-offload --ids --metrics "
     "-cb,--cont-batching --no-ui,--no-webui --no-slots --no-ui-mcp-proxy,--no-webui-mcp-proxy "
     "-no-ag,--no-agent "
     "--no-cors-credentials --no-skip-chat-parsing --no-prefill-assistant --no-models-autoload"},
    {Treatment::kIgnore, "it has no effect on this command",
     "-t,--threads -c,--ctx-size -b,--batch-size -ub,--ubatch-size -dev,--device -n,--predict,--n-predict "
     "-ngl,--gpu-layers,--n-gpu-layers -sm,--split-mode -ts,--tensor-split "
     "-ot,--override-tensor -nopo,--no-op-offload=0 -cmoe,--cpu-moe -ncmoe,--n-cpu-moe=0 --rpc --rpc-timeout "
     "--rpc-retry "
     "-s,--seed --temp,--temperature --top-k --top-p --min-p --repeat-last-n --repeat-penalty "
     "--presence-penalty --frequency-penalty --ignore-eos --no-display-prompt --no-perf,--no-show-timings "
     "--cache-prompt --no-cache-prompt"},
    {Treatment::kIgnore, "the prompt is taken as it is, without a chat template", "--jinja"},
    {Treatment::kIgnore, "on a terminal, a line that ends in a backslash goes on", "-mli,--multiline-input"},
    {Treatment::kIgnore, "weights are mapped, and copied only where that is faster",
     "--no-mmap -mmp,--mmap=1 --mlock -dio,--direct-io=0 -nr,--no-repack --no-host=0 "
     "-lm,--load-mode=auto|mmap "
     "-lzm,--lazy-mode=auto"},
    {Treatment::kIgnore, "--device, -ts, -ngl and -ot decide where the model runs",
     "-mg,--main-gpu -nkvo,--no-kv-offload=0 -ncffn,--n-cpu-ffn=0 --moe-cache-mib=0 "
     "--moe-cache-cpu-share"},
    {Treatment::kIgnore, "an unset context size always shrinks to fit",
     "-fit,--fit=on -fitt,--fit-target -fitc,--fit-ctx"},
    {Treatment::kIgnore, "-t sets the one thread count; use taskset, numactl and nice to place the threads",
     "-tb,--threads-batch -C,--cpu-mask -Cr,--cpu-range --cpu-strict --prio --poll -Cb,--cpu-mask-batch "
     "-Crb,--cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa"},
    {Treatment::kIgnore, "the KV cache has no such setting",
     "--swa-full -dt,--defrag-thold -kvu,--kv-unified -no-kvu,--no-kv-unified -np,--parallel=1 "
     "-cram,--cache-ram --prompt-cache --prompt-cache-all --prompt-cache-ro --cache-idle-slots "
     "--no-cache-idle-slots -ctxcp,--ctx-checkpoints,--swa-checkpoints -cms,--checkpoint-min-step"},
    {Treatment::kIgnore, "diagnostics are plain text on standard error",
     "-co,--color --log-colors --log-file --log-prefix --log-timestamps -lv,--verbosity,--log-verbosity "
     "--verbose-prompt -ptc,--print-token-count --progress -oe,--output-err --log-jsonl --log-prompts-dir"},
    {Treatment::kIgnore, "every row of logits is checked instead", "--check-tensors"},
    {Treatment::kIgnore, "only benchmarks and the server warm up", "--warmup"},
    {Treatment::kIgnore, "it tunes a sampler that Keel does not have",
     "--dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker --xtc-threshold "
     "--dynatemp-exp --mirostat-lr --mirostat-ent --adaptive-decay -bs,--backend-sampling"},
    {Treatment::kIgnore, "it tunes a feature that Keel does not have",
     "--keep --embd-normalize --hellaswag-tasks --winogrande-tasks "
     "--multiple-choice-tasks --mmproj-auto --mmproj-offload "
     "-mmdev,--mmproj-device "
     "--image-min-tokens --image-max-tokens --mtmd-batch-max-tokens --video-fps --video-timestamp-interval "
     "--video-ffmpeg-dir --media-path --media-allow-private-urls --tts-lang --tts-voice --models-max "
     "--models-memory-margin --models-autoload --tools-runtime --allow-unauthenticated-tools --connect-code"},
    {Treatment::kIgnore, "Keel tunes its speculation itself, and that changes only the speed",
     "-lcs,--lookup-cache-static -lcd,--lookup-cache-dynamic "
     "-td,--spec-draft-threads,--threads-draft -tbd,--spec-draft-threads-batch,--threads-batch-draft "
     "-Cd,--spec-draft-cpu-mask,--cpu-mask-draft -Crd,--spec-draft-cpu-range,--cpu-range-draft "
     "--spec-draft-cpu-strict,--cpu-strict-draft --spec-draft-prio,--prio-draft "
     "--spec-draft-poll,--poll-draft "
     "-Cbd,--spec-draft-cpu-mask-batch,--cpu-mask-batch-draft "
     "--spec-draft-cpu-strict-batch,--cpu-strict-batch-draft --spec-draft-prio-batch,--prio-batch-draft "
     "--spec-draft-poll-batch,--poll-batch-draft -ctkd,--spec-draft-type-k,--cache-type-k-draft "
     "-ctvd,--spec-draft-type-v,--cache-type-v-draft "
     "-otd,--spec-draft-override-tensor,--override-tensor-draft "
     "-cmoed,--spec-draft-cpu-moe,--cpu-moe-draft "
     "-ncmoed,--spec-draft-n-cpu-moe,--spec-draft-ncmoe,--n-cpu-moe-draft "
     "--spec-draft-n-min "
     "--spec-draft-n-ubatch --spec-draft-p-split,--draft-p-split --spec-draft-p-min,--draft-p-min "
     "--spec-draft-backend-sampling --no-spec-draft-backend-sampling --spec-draft-sampling "
     "-ngld,--spec-draft-ngl,--gpu-layers-draft,--n-gpu-layers-draft "
     "--spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match --spec-ngram-simple-size-n "
     "--spec-ngram-simple-size-m --spec-ngram-simple-min-hits --spec-ngram-map-k-size-n "
     "--spec-ngram-map-k-size-m "
     "--spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m "
     "--spec-ngram-map-k4v-min-hits --draft-min,--draft-n-min "
     "--spec-ngram-size-n "
     "--spec-ngram-size-m --spec-ngram-min-hits"},
    {Treatment::kIgnore, "this command does not speculate",
     "--spec-type=none --spec-default -md,--spec-draft-model,--model-draft --spec-draft-n-max "
     "-hfd,-hfrd,--spec-draft-hf,--hf-repo-draft -devd,--spec-draft-device,--device-draft "
     "--draft,--draft-n,--draft-max"},
    {Treatment::kIgnore, "each connection has a thread, fixed time limits and the longest cached prefix",
     "--threads-http -to,--timeout --cache-reuse -sps,--slot-prompt-similarity --sse-ping-interval "
     "-nocb,--no-cont-batching --sleep-idle-seconds=-1 --reuse-port"},
    {Treatment::kIgnore, "the server has no such page or route",
     "--ui,--webui --ui-config,--webui-config --ui-config-file,--webui-config-file --path --slots --props "
     "--tags "
     "--slot-save-path --ui-mcp-proxy,--webui-mcp-proxy --ui-mcp-proxy-allow-private-urls"},

    {Treatment::kRefuse,
     "Keel samples with logit bias, penalties, top-k, top-p, min-p and temperature, in that order",
     "--samplers --sampler-seq,--sampling-seq --top-nsigma,--top-n-sigma=-1 --xtc-probability=0 "
     "--typical,--typical-p=1 --dry-multiplier=0 --dynatemp-range=0 --mirostat=0 --adaptive-target=-1 "
     "--spec-synth-len --spec-synth-rates"},
    {Treatment::kRefuse,
     "only 'run' and 'chat' take it, and a request to 'serve' has response_format and grammar",
     "--grammar --grammar-file -j,--json-schema -jf,--json-schema-file"},
    {Treatment::kRefuse, "generation stops when the context is full", "--context-shift"},
    {Treatment::kRefuse, "-c sets the context length of each request", "--kv-unified-per-slot"},
    {Treatment::kRefuse, "put a reverse proxy in front of the server",
     "--ssl-key-file --ssl-cert-file --api-prefix --cors-methods --cors-headers --cors-credentials "
     "--connect"},
    {Treatment::kRefuse, "a conversation takes 'keel chat', which frames each turn with the model's template",
     "-cnv,--conversation -i,--interactive -if,--interactive-first -st,--single-turn "
     "-sys,--system-prompt -sysf,--system-prompt-file --chat-template --chat-template-file "
     "--chat-template-kwargs --in-prefix --in-prefix-bos --in-suffix -rea,--reasoning=auto "
     "--reasoning-effort=default --reasoning-budget=-1 --prefill-assistant"},
    {Treatment::kRefuse, "reasoning is kept apart from the answer. --reasoning off turns it off",
     "--reasoning-format=auto|deepseek --reasoning-budget-message --reasoning-preserve "
     "--no-reasoning-preserve "
     "--skip-chat-parsing"},
    {Treatment::kRefuse, "a gap is always given by its prefix and then its suffix", "--spm-infill"},
    {Treatment::kRefuse, "this command has no choice of KV cache",
     "-ctk,--cache-type-k=f16 -ctv,--cache-type-v=f16"},
    {Treatment::kRefuse,
     "the model's keys decide that, and a command that opens one model takes --override-kv",
     "--rope-scaling --rope-scale --rope-freq-base=0 --rope-freq-scale=0 --yarn-orig-ctx=0 "
     "--yarn-ext-factor=-1 --yarn-attn-factor=-1 --yarn-beta-slow=-1 --yarn-beta-fast=-1 -gan,--grp-attn-n=1 "
     "-gaw,--grp-attn-w=512 --override-kv"},
    {Treatment::kRefuse, "this command applies no LoRA adapters",
     "--lora --lora-scaled --lora-init-without-apply"},
    {Treatment::kRefuse, "this command runs one plain text model",
     "--control-vector --control-vector-scaled --control-vector-layer-range "
     "-mm,--mmproj -mmu,--mmproj-url --image,--audio,--video -embd,--embedding,--embeddings=0 --pooling=none "
     "--rerank,--reranking --models-dir --models-preset --ple,--shard"},
    {Treatment::kRefuse, "the server runs no tools; its clients do",
     "--tools -ag,--agent --mcp-servers-config --mcp-servers-json"},
    {Treatment::kRefuse,
     "give a local path with -m, or a model on the hub with -hf OWNER/NAME:QUANT or OWNER/NAME:FILE",
     "-mu,--model-url -dr,--docker-repo -hff,--hf-file --server-base -cl,--cache-list --embd-gemma-default "
     "--fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec "
     "--fim-qwen-14b-spec "
     "--fim-qwen-30b-default --gpt-oss-20b-default --gpt-oss-120b-default --vision-gemma-4b-default "
     "--vision-gemma-12b-default"},
    {Treatment::kRefuse, "Keel measures plain perplexity only",
     "--hellaswag --winogrande --multiple-choice --kl-divergence --kl-divergence-base,--save-all-logits "
     "--ppl-stride=0 --ppl-output-type=0"},
    {Treatment::kRefuse, "redirect standard output to the file", "-o,--output,--output-file"},
    {Treatment::kRefuse, "'keel completion bash' prints that", "--completion-bash"},
};

}  // namespace keel::cli
