// OpenAI's /v1/embeddings, and /v1/rerank in the form of Jina, Cohere and llama-server.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "server/endpoints.h"

namespace keel::server {
namespace {

constexpr std::size_t kMostTexts = 16384;
constexpr std::size_t kMostVectorValues = std::size_t{1} << 23;  // OpenAI's 2,048 texts, with 4,096 each.

Result<EmbedOptions> read_embed_options(const ServedModel& served, Fields& fields) {
  EmbedOptions options = served.embedding;
  KEEL_TRY(fields.read("truncate", options.truncate));
  if (!fields.take("prompt_name").is_null())
    KEEL_TRY(fields.read("prompt_name", options.prompt_name.emplace()));
  // These are vLLM's, Cohere's and Text Embeddings Inference's.
  for (const std::string_view name :
       {"truncate_prompt_tokens", "max_tokens_per_doc", "truncation_direction", "instruction"}) {
    if (!fields.take(name).is_null())
      return error(StatusCode::kUnsupported, "the parameter '{}' is not supported", name);
  }
  return options;
}

Status read_normalizing(Fields& fields, EmbedOptions& options) {
  if (!fields.take("normalize").is_null()) KEEL_TRY(fields.read("normalize", options.normalize.emplace()));
  const Json norm = fields.take("embd_normalize");
  if (norm.is_null()) return {};
  if (norm.integer() != -1 && norm.integer() != 2) return fields.wrong("2 for a length of 1, or -1 for none");
  options.normalize = norm.integer() == 2;
  return {};
}

/// Texts or token ids, but not both.
struct EmbeddingInput {
  Json source;  ///< It keeps the texts alive.
  std::vector<std::string_view> texts;
  std::vector<std::vector<Token>> tokens;
};

Result<EmbeddingInput> read_embedding_input(Fields& fields) {
  EmbeddingInput input{fields.take("input")};
  const bool is_one = input.source.string() || input.source.element(0).integer();
  const auto wrong = [&] {
    return fields.wrong("a text, an array of texts, or the same as arrays of token ids");
  };
  for (const Json& item : is_one ? std::vector{input.source} : input.source.elements()) {
    if (const auto text = item.string()) {
      input.texts.push_back(*text);
      continue;
    }
    if (!item.is_array()) return wrong();
    std::vector<Token>& ids = input.tokens.emplace_back();
    for (const Json& id : item.elements()) {
      const std::int64_t number = id.integer().value_or(-1);
      if (number < 0 || number > INT32_MAX) return wrong();
      ids.push_back(static_cast<Token>(number));
    }
  }
  if (input.texts.empty() == input.tokens.empty()) return wrong();
  return input;
}

JsonValue encode_vector(std::span<const float> vector, bool as_base64) {
  if (as_base64) {
    std::vector<std::byte> bytes(vector.size_bytes());
    for (std::size_t i = 0; i < vector.size(); ++i)
      store(&bytes[i * sizeof(float)], std::bit_cast<std::uint32_t>(vector[i]), std::endian::little);
    return to_base64({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  JsonValue numbers = JsonValue::array();
  for (const float value : vector) numbers.push_back(json_number(value));
  return numbers;
}

JsonValue list_of(const ServedModel& served, const char* key, JsonValue items, std::uint64_t tokens) {
  JsonValue list = {{"object", "list"},
                    {"model", served.name},
                    {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  list[key] = std::move(items);
  return list;
}

}  // namespace

Result<Call> read_embeddings(const Caller& caller, Fields& fields) {
  const ServedModel& served = caller.served;
  KEEL_ASSIGN(EmbedOptions options, read_embed_options(served, fields));
  KEEL_TRY(read_normalizing(fields, options));
  KEEL_TRY(fields.read("dimensions", options.dimensions, 1, served.embedder->dimensions()));
  std::string format = "float";
  KEEL_TRY(fields.read("encoding_format", format));
  if (format != "float" && format != "base64") return fields.wrong("'float' or 'base64'");
  KEEL_ASSIGN(EmbeddingInput input, read_embedding_input(fields));
  const std::size_t size = options.dimensions > 0 ? options.dimensions : served.embedder->dimensions();
  if (const std::size_t most = std::min(kMostTexts, kMostVectorValues / size);
      input.texts.size() + input.tokens.size() > most)
    return error(kInvalid, "'input' has {} texts, and the most is {}",
                 input.texts.size() + input.tokens.size(), most);
  KEEL_TRY(fields.check_the_rest());

  Call call;
  call.compute = [&served, options, as_base64 = format == "base64", input = std::move(input)](
                     const ProgressCallback& progress, std::uint64_t& tokens) -> Result<JsonValue> {
    KEEL_ASSIGN(const Embeddings vectors,
                input.tokens.empty() ? served.embedder->embed(input.texts, options, progress)
                                     : served.embedder->embed_tokens(input.tokens, options, progress));
    JsonValue data = JsonValue::array();
    for (std::size_t index = 0; index < vectors.size(); ++index) {
      data.push_back(JsonValue{{"object", "embedding"}, {"index", index}});
      data.back()["embedding"] = encode_vector(vectors[index], as_base64);
    }
    return list_of(served, "data", std::move(data), tokens = vectors.token_count);
  };
  return call;
}

Result<Call> read_rerank(const Caller& caller, Fields& fields) {
  const ServedModel& served = caller.served;
  KEEL_ASSIGN(const EmbedOptions options, read_embed_options(served, fields));
  std::int32_t top = INT32_MAX;
  bool returns_texts = false;
  KEEL_TRY(fields.read("top_n", top, 1));
  bool is_raw = true;
  KEEL_TRY(fields.read("raw_scores", is_raw));
  for (const std::string_view name : {"return_documents", "return_text"})
    KEEL_TRY(fields.read(name, returns_texts));
  const Json query = fields.take("query");
  if (!query.string()) return fields.wrong("a string");
  // As in llama-server, `texts` asks for the reply of Text Embeddings Inference.
  const bool is_bare = !fields.take("texts").is_null();
  const Json given = fields.take(is_bare ? "texts" : "documents");
  std::vector<std::string_view> documents;
  for (const Json& document : given.elements()) {
    const auto text = (document.is_object() ? document["text"] : document).string();
    if (!text) return fields.wrong("an array of strings, or of objects with a 'text'");
    documents.push_back(*text);
  }
  if (!given.is_array() || documents.size() > kMostTexts)
    return fields.wrong(fmt::format("an array of up to {} texts", kMostTexts));
  KEEL_TRY(fields.check_the_rest());

  Call call;
  // The copy of `query` keeps the whole request, and so the documents, alive.
  call.compute = [=, &served](const ProgressCallback& progress, std::uint64_t& tokens) -> Result<JsonValue> {
    KEEL_ASSIGN(const Embeddings scores,
                served.embedder->rerank(query.string().value_or(""), documents, options, progress));
    std::vector<std::size_t> order(documents.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair(-scores.values[index], index); });
    JsonValue results = JsonValue::array();
    for (const std::size_t index : std::span(order).first(std::min<std::size_t>(top, order.size()))) {
      const float score = is_raw ? scores.values[index] : 1 / (1 + std::exp(-scores.values[index]));
      JsonValue result = {{"index", index}, {is_bare ? "score" : "relevance_score", json_number(score)}};
      if (returns_texts) (is_bare ? result : result["document"])["text"] = documents[index];
      results.push_back(std::move(result));
    }
    tokens = scores.token_count;
    return is_bare ? results : list_of(served, "results", std::move(results), tokens);
  };
  return call;
}

}  // namespace keel::server
