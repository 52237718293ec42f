// Usage: keel_fuzz_seeds FOLDER
// Writes valid inputs into a subfolder for each fuzzer.

#include <filesystem>
#include <fstream>
#include <map>

#include "inputs.h"
#include "integration/ggml/recording.h"
#include "os/files.h"
#include "support/engine_helpers.h"
#include "support/local_worker.h"

namespace keel::test {
namespace {

using Seeds = std::map<std::string, std::vector<std::string>>;

std::string bytes_of(const std::string& path) { return must(read_file(path, 1 << 24)); }

std::vector<ModelSpec> small_models() {
  std::vector<ModelSpec> specs;
  for (const char* architecture : {"llama", "granite", "gpt2"}) {
    specs.push_back({.architecture = architecture,
                     .type = DType::kF16,
                     .layers = 1,
                     .hidden_size = 4,
                     .ffn_size = 4,
                     .heads = 2,
                     .kv_heads = 1,
                     .vocab_size = 264,
                     .context_length = 8});
  }
  specs.push_back({.type = DType::kQ4_0,
                   .layers = 1,
                   .hidden_size = 32,
                   .ffn_size = 32,
                   .heads = 1,
                   .kv_heads = 1,
                   .vocab_size = 258});
  return specs;
}

/// What a client sends to load a model and run it.
std::string session_for(const std::string& path, DType cache_type) {
  LocalWorker worker;
  const Model model = must(open_on(path, {must(worker.open())}));
  worker.records = true;
  logits_of(model, some_tokens(3), {.length = 4, .pass_tokens = 2, .key_type = cache_type});
  std::vector<std::string> requests = worker.take_requests();
  // A plan asks many questions that differ little.
  constexpr char kQueryTag = rpc::Request::kQueryFieldNumber << 3 | 2;
  int queries = 0;
  std::erase_if(requests,
                [&](const std::string& request) { return request[0] == kQueryTag && ++queries > 1; });
  return input_of(requests);
}

/// A real client's greeting, buffers and first graph.
std::string first_graph_of(int major, const std::string& recording) {
  std::string input;
  for (const auto& [request, response] : ggml::read_recording(major, recording)) {
    const char command = request[0];
    if (command == ggml::kHello) input.clear();
    if (command == ggml::kHello || command == ggml::kAllocate || command == ggml::kFree ||
        command == ggml::kCompute)
      input += request;
    if (command == ggml::kCompute) break;
  }
  return input;
}

void add_folder(const std::string& folder, Seeds& seeds) {
  const std::string file = bytes_of(folder + "/model.safetensors");
  const std::size_t length = static_cast<unsigned char>(file[0]) | static_cast<unsigned char>(file[1]) << 8;
  seeds["safetensors"].push_back(file);
  seeds["safetensors"].push_back(input_of({file.substr(8, length), file.substr(8 + length)}));
  seeds["tokenizer"].push_back(input_of(
      {"It's 2024: ab  cd\n<|eos|>\xC3\xA9\xFF", bytes_of(folder + "/tokenizer.json"),
       R"({"add_bos_token": true, "bos_token": "<|bos|>"})", R"({"eos_token": {"content": "<|eos|>"}})"}));
}

Seeds make_seeds() {
  Seeds seeds;
  for (const char* name : {"llama-flash-on", "llama-q8_0-cache", "phi3-flash-off", "qwen3moe-flash-on"})
    seeds["ggml"].push_back(first_graph_of(4, name));
  for (const char* name : {"deepseek2", "gpt_oss", "gpt_oss-flash-off", "lfm2", "nemotron_h", "qwen4"})
    seeds["ggml"].push_back(first_graph_of(10, name));
  for (const ModelSpec& spec : small_models()) {
    const TempDir folder;
    for (const std::endian order : {std::endian::big, std::endian::little})
      seeds["gguf"].push_back(bytes_of(generate_model(spec).write(folder / "model.gguf", order)));
    const bool has_floats = spec.type == DType::kF16;
    seeds["worker"].push_back(session_for(folder / "model.gguf", has_floats ? DType::kF16 : DType::kQ8_0));
    if (has_floats) add_folder(write_hf_model(folder / "saved", spec), seeds);
  }
  seeds["safetensors"].push_back(
      input_of({R"({"x": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]}})", "abcd",
                R"({"weight_map": {"x": "a.safetensors"}})"}));
  seeds["tokenizer"].push_back(input_of({" ab a<s>b", R"({
    "added_tokens": [{"id": 1, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": false},
    "model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "merges": ["a b", "\u2581 ab"],
              "vocab": {"<unk>": 0, "<s>": 1, "\u2581": 2, "a": 3, "b": 4, "ab": 5, "\u2581ab": 6, "<0x0A>": 7}}})"}));
  for (const char* source : {"{% for m in messages if m.role != 'x' %}{{ loop.index0 ~ m.content[1:-1:2] | "
                             "trim }}{% else %}{% endfor %}",
                             "{% macro f(a, b=2) -%}{{ a * b // 3 % 2 ** 2 - 1.5 }}{%- endmacro %}{{ f(n) if "
                             "n is number else none }}",
                             "{% set s = namespace(x=[]) %}{% set s.x = s.x + [{'k': n}] %}{{ s.x | "
                             "tojson(indent=2) | indent(n) }}",
                             "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') "
                             "| sort | join(',') }}",
                             "{% set t %}{{ messages[0].content.split(' ', n)[-1].rstrip('\\n').replace('', "
                             "'b') }}{% endset %}{{ t }}",
                             "{% for k, v in messages[0] | dictsort %}{{ range(1, n, -1) | list }}{{ v | int "
                             "}}{% break %}{% endfor %}"})
    seeds["template"].push_back(
        input_of({source, R"({"n": 3, "messages": [{"role": "user", "content": "a \u00e9"}]})"}));
  seeds["schema"] = {
      R"({"properties": {"a": {"$ref": "#/$defs/n"}, "é": {"enum": [1, "x"]}}, "required": ["a"], "additionalProperties": true,
          "$defs": {"n": {"type": ["number", "null"], "exclusiveMinimum": -1.5, "maximum": 1e3}}})",
      R"({"prefixItems": [{"pattern": "^(a|[^b-d\\s]){1,3}\\x41$"}, {"format": "date"}], "items": {"$ref": "#"}, "maxItems": 3})",
      R"({"allOf": [{"minLength": 1}, {"oneOf": [{"type": "string", "maxLength": 2}, {"const": 7}]}]})"};
  return seeds;
}

}  // namespace
}  // namespace keel::test

int main(int count, char** arguments) {
  if (count != 2) return 2;
  for (const auto& [fuzzer, inputs] : keel::test::make_seeds()) {
    const std::filesystem::path folder = std::filesystem::path(arguments[1]) / fuzzer;
    std::filesystem::create_directories(folder);
    for (std::size_t i = 0; i < inputs.size(); ++i) std::ofstream(folder / std::to_string(i)) << inputs[i];
  }
}
