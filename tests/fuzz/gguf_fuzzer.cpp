// An input is a GGUF file. It goes as far as it can: tensors, tokenizer, hyperparameters, graph.

#include "inputs.h"
#include "keel/base/log.h"
#include "models/model.h"
#include "models/open.h"
#include "models/vocabulary.h"
#include "support/temp_dir.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  static const TempDir folder;
  set_log_sink([](LogLevel, std::string_view) {});
  accepted(models::check_gguf_prefix(std::as_bytes(std::span(data, size))));
  Result<formats::ModelFile> file = models::open_model(folder.write("model.gguf", as_text(data, size)));
  if (!accepted(file.status())) return 0;
  touch(file->tensors());
  const Result<text::Tokenizer> tokenizer = models::load_tokenizer(file->metadata());
  if (accepted(tokenizer.status())) accepted(tokenizer->encode("a b<|eos|> \xC3\xA9\xFF").status());
  const Result<models::Model> model = models::Model::create(*std::move(file));
  if (!accepted(model.status())) return 0;
  const Result<Graph> graph = model->graph({.pass = {{2, 1, 1, 1}}, .length = 4});
  if (!accepted(graph.status())) return 0;
  for (const Node& node : graph->nodes()) {
    if (node.op != Op::kWeight) continue;
    const Result<HostBuffer> weight = model->weight(node);
    if (accepted(weight.status()))
      require(weight->size() == node.type.bytes(), "a weight has its type's size");
  }
  return 0;
}
