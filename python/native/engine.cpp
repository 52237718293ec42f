// Models and generators, for keel._model to wrap.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "keel/backends/remote.h"
#include "keel/engine/chat.h"
#include "keel/engine/fetch.h"
#include "keel/engine/generator.h"
#include "shared_array.h"

namespace keel::python {
namespace {

using Tokens = std::vector<Token>;

struct Placement {
  std::string devices;
  std::vector<std::string> workers;
  std::string secret;
  int threads;
  int split;
  std::vector<float> shares;
  bool deterministic;
  std::vector<AdapterOptions> adapters;
};

Result<Model> open_model(std::string_view name, bool on_hub, const Placement& given,
                         const ProgressCallback& progress) {
  ModelOptions options{.threads = given.threads,
                       .split = static_cast<SplitMode>(given.split),
                       .shares = given.shares,
                       .deterministic = given.deterministic};
  options.adapters = given.adapters;
  KEEL_ASSIGN(const auto named, DeviceSpec::parse_list(given.devices));
  KEEL_ASSIGN(const auto remote, list_remote_devices(given.workers, {given.secret}));
  KEEL_ASSIGN(options.devices, resolve_devices(named, remote));
  KEEL_ASSIGN(const std::string path, on_hub ? fetch_model(name, progress) : std::string(name));
  return Model::open(path, options);
}

Result<SharedArray> logits_of(const Model& model, const Tokens& tokens, std::int32_t length,
                              const ProgressCallback& progress) {
  if (tokens.empty()) return Status(StatusCode::kInvalidArgument, "the prompt is empty");
  KEEL_ASSIGN(Context context, Context::create(model, {.length = length}, progress));
  KEEL_ASSIGN(const Device cpu, default_cpu());
  KEEL_ASSIGN(SharedArray rows,
              SharedArray::zeros(cpu, {DType::kF32, {std::ssize(tokens), model.info().vocab_size}}));
  std::vector<BatchItem> batch(tokens.size());
  std::ranges::transform(tokens, batch.begin(), [](Token token) { return BatchItem{token, 0, true}; });
  const auto keep = [&](std::size_t item, std::span<const float> row) {
    std::memcpy(rows.memory.mutable_data() + item * row.size_bytes(), row.data(), row.size_bytes());
    return Status();
  };
  KEEL_TRY(context.decode(batch, keep, progress));
  return rows;
}

using CallFields = std::tuple<std::string, std::string, std::string>;
using MessageFields =
    std::tuple<std::string, std::string, std::vector<CallFields>, std::string, std::string, std::string>;
using ToolFields = std::tuple<std::string, std::string, std::string, bool>;

std::vector<ChatMessage> conversation_of(const std::vector<MessageFields>& messages) {
  std::vector<ChatMessage> conversation;
  for (const auto& [role, content, calls, answered, participant, reasoning] : messages) {
    ChatMessage& message =
        conversation.emplace_back(ChatMessage{role, content, {}, answered, participant, reasoning});
    for (const auto& [id, name, arguments] : calls) message.tool_calls.push_back({id, name, arguments});
  }
  return conversation;
}

void bind_chat(nb::module_& module) {
  nb::class_<ChatRequest>(module, "Chat")
      .def("__init__",
           [](ChatRequest* self, const std::vector<MessageFields>& messages, const std::string& source,
              const std::string& variables, const std::vector<ToolFields>& tools) {
             ChatRequest chat{conversation_of(messages), {.template_source = source, .variables = variables}};
             for (const auto& [name, description, parameters, is_strict] : tools)
               chat.tools.push_back({name, description, parameters, is_strict});
             new (self) ChatRequest(std::move(chat));
           })
      .def_rw("must_call", &ChatRequest::must_call)
      .def_rw("json_schema", &ChatRequest::json_schema)
      .def_rw("gbnf", &ChatRequest::gbnf)
      .def_rw("reasons", &ChatRequest::reasons)
      .def_rw("reasoning_effort", &ChatRequest::reasoning_effort);
}

void bind_model(nb::module_& module) {
  nb::class_<Placement>(module, "Placement")
      .def(nb::init<std::string, std::vector<std::string>, std::string, int, int, std::vector<float>, bool>())
      .def("add_adapter", [](Placement& self, const nb::bytes& path, float scale) {
        self.adapters.push_back({std::string(view_of(path)), scale});
      });

  nb::class_<Model>(module, "Model")
      .def_static(
          "open",
          [](const nb::bytes& name, bool on_hub, const Placement& placement, const nb::object& observer) {
            const std::string_view text = view_of(name);
            return interruptibly(observer, [&](const auto& progress) {
              return open_model(text, on_hub, placement, progress);
            });
          })
      .def_prop_ro("architecture", [](const Model& self) { return self.info().architecture; })
      .def_prop_ro("vocab_size", [](const Model& self) { return self.info().vocab_size; })
      .def_prop_ro("context_length", [](const Model& self) { return self.info().context_length; })
      .def("sampling", [](const Model& self) { return self.info().sampling; })
      .def(
          "tokenize",
          [](const Model& self, const nb::bytes& text, bool add_special, bool parse_special) {
            const std::string_view letters = view_of(text);
            return checked(without_gil([&] { return self.tokenize(letters, {add_special, parse_special}); }));
          })
      .def("detokenize",
           [](const Model& self, const Tokens& tokens, bool show_special) {
             return text_of(checked(without_gil([&] { return self.detokenize(tokens, show_special); })));
           })
      .def("prepare_chat",
           [](const Model& self, const ChatRequest& chat, const GenerationRequest& settings) {
             return checked(without_gil([&] { return prepare_chat(self, chat, settings); }));
           })
      .def("render_chat",
           [](const Model& self, const ChatRequest& chat) {
             return checked(without_gil([&] {
               return chat.tools.empty() ? render_chat(self, chat.messages, chat.options)
                                         : render_prompt(self, chat);
             }));
           })
      .def("logits",
           [](const Model& self, const Tokens& tokens, std::int32_t length, const nb::object& observer) {
             return interruptibly(
                 observer, [&](const auto& progress) { return logits_of(self, tokens, length, progress); });
           });
}

void bind_generator(nb::module_& module) {
  nb::class_<SamplerOptions>(module, "Sampling")
      .def_rw("temperature", &SamplerOptions::temperature)
      .def_rw("top_k", &SamplerOptions::top_k)
      .def_rw("top_p", &SamplerOptions::top_p)
      .def_rw("min_p", &SamplerOptions::min_p)
      .def_rw("repeat_penalty", &SamplerOptions::repeat_penalty)
      .def_rw("repeat_last_n", &SamplerOptions::repeat_last_n)
      .def_rw("frequency_penalty", &SamplerOptions::frequency_penalty)
      .def_rw("presence_penalty", &SamplerOptions::presence_penalty)
      .def_rw("seed", &SamplerOptions::seed);

  nb::class_<GenerationRequest>(module, "Request")
      .def(nb::init<>())
      .def_ro("prompt", &GenerationRequest::prompt)
      .def_rw("reasoning_budget", &GenerationRequest::reasoning_budget)
      .def_rw("sampling", &GenerationRequest::sampling)
      .def_rw("max_tokens", &GenerationRequest::max_tokens)
      .def_rw("adapter_scales", &GenerationRequest::adapter_scales)
      .def_rw("stop", &GenerationRequest::stop)
      .def_rw("show_special", &GenerationRequest::show_special)
      .def("follow", [](GenerationRequest& self, const std::string& schema, const std::string& gbnf) {
        self.grammar = checked(without_gil(
            [&] { return gbnf.empty() ? Grammar::from_json_schema(schema) : Grammar::from_gbnf(gbnf); }));
      });

  nb::class_<Stream>(module, "Stream")
      .def_prop_ro("is_over", &Stream::is_over)
      .def("next", [](Stream& self, const nb::object& observer) {
        nb::list outputs;
        for (const Generated& made :
             interruptibly(observer, [&](const auto& progress) { return self.next(progress); })) {
          checked(made.failure);
          nb::list calls;
          for (const CallDelta& each : made.calls)
            calls.append(nb::make_tuple(each.index, each.id, each.name, each.arguments, each.is_complete));
          outputs.append(nb::make_tuple(made.request, text_of(made.text), text_of(made.reasoning), calls,
                                        made.finish == Finish::kContextFull));
        }
        return outputs;
      });

  nb::class_<Generator>(module, "Generator")
      .def_static(
          "create",
          [](const Model& model, std::int32_t length, std::int32_t sequences,
             std::optional<std::uint64_t> cache_bytes, const nb::bytes& cache_folder,
             const std::string& speculation, const nb::bytes& draft_model, const nb::object& observer) {
            const ContextOptions options{.length = length,
                                         .sequences = sequences,
                                         .cache_bytes = cache_bytes,
                                         .cache_folder = std::string(view_of(cache_folder)),
                                         .speculation = {speculation, std::string(view_of(draft_model))}};
            return interruptibly(
                observer, [&](const auto& progress) { return Generator::create(model, options, progress); });
          })
      .def_prop_ro("length", [](const Generator& self) { return self.statistics().length; })
      .def_prop_ro("counts",
                   [](const Generator& self) {
                     const GeneratorStatistics now = self.statistics();
                     return nb::make_tuple(now.prompt_tokens, now.reused_tokens, now.generated_tokens,
                                           now.drafted_tokens, now.accepted_tokens);
                   })
      .def_prop_ro("pending", &Generator::pending)
      .def("submit",
           [](Generator& self, const GenerationRequest& request, const std::vector<Tokens>& prompts) {
             std::vector<GenerationRequest> requests(prompts.size(), request);
             for (std::size_t i = 0; i < prompts.size(); ++i) requests[i].prompt = prompts[i];
             return checked(without_gil([&] { return self.submit(requests); }));
           });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_generator(module);
  bind_chat(module);
  bind_model(module);
}

}  // namespace keel::python
