// Embedders.

#include "capi/calls.h"
#include "capi/model_handle.h"
#include "keel/engine/embedder.h"

using namespace keel;
using namespace keel::capi;

struct keel_embedder {  // NOLINT(readability-identifier-naming): the name is C's.
  Embedder embedder;
};

namespace {

EmbedOptions embed_options_of(const keel_embed_options& given) {
  EmbedOptions options{.truncate = given.truncate, .dimensions = given.dimensions};
  if (given.normalize != 0) options.normalize = given.normalize > 0;
  if (given.prompt_name != nullptr) options.prompt_name = given.prompt_name;
  return options;
}

Result<std::vector<std::string_view>> views_of(const keel_text* texts, std::size_t count) {
  KEEL_ASSIGN(const auto given, span_of(texts, count, "the list of texts"));
  std::vector<std::string_view> views;
  for (const keel_text& text : given) {
    KEEL_ASSIGN(const auto letters, span_of(text.data, text.bytes, "a text"));
    views.emplace_back(letters.data(), letters.size());
  }
  return views;
}

}  // namespace

keel_status keel_embedder_create(const keel_model* model, const keel_embedder_options* options,
                                 keel_embedder** embedder) {
  return create(embedder, [&]() -> Result<Embedder> {
    KEEL_TRY(need(model, "the model"));
    KEEL_ASSIGN(const keel_embedder_options given, read_struct(options));
    if (given.pooling < KEEL_POOLING_OF_MODEL || given.pooling > KEEL_POOLING_LAST)
      return error(kInvalid, "there is no pooling {}", given.pooling);
    EmbedderOptions settled{.length = given.length};
    if (given.pooling != KEEL_POOLING_OF_MODEL) settled.pooling = static_cast<Pooling>(given.pooling);
    return Embedder::create(model->model, settled, progress_of(&given.progress));
  });
}

keel_status keel_embedder_get_size(const keel_embedder* embedder, int32_t* dimensions, int32_t* length) {
  return call([&]() -> Status {
    KEEL_TRY(need(embedder, "the embedder"));
    if (dimensions != nullptr) *dimensions = embedder->embedder.dimensions();
    if (length != nullptr) *length = embedder->embedder.options().length;
    return {};
  });
}

keel_status keel_embed(const keel_embedder* embedder, const keel_text* texts, size_t count,
                       const keel_embed_options* options, float* vectors, size_t capacity) {
  return call([&]() -> Status {
    KEEL_TRY(need(embedder, "the embedder"));
    KEEL_ASSIGN(const keel_embed_options given, read_struct(options));
    KEEL_ASSIGN(const auto views, views_of(texts, count));
    if (count > 0) KEEL_TRY(need(vectors, "vectors"));
    const std::size_t size = given.dimensions > 0 ? given.dimensions : embedder->embedder.dimensions();
    if (capacity / size < count)
      return error(StatusCode::kOutOfRange, "the result has {} vectors of {}, and the buffer holds {} floats",
                   count, size, capacity);
    KEEL_ASSIGN(const Embeddings result,
                embedder->embedder.embed(views, embed_options_of(given), progress_of(&given.progress)));
    std::ranges::copy(result.values, vectors);
    return {};
  });
}

keel_status keel_rerank(const keel_embedder* embedder, keel_text query, const keel_text* documents,
                        size_t count, const keel_embed_options* options, float* scores) {
  return call([&]() -> Status {
    KEEL_TRY(need(embedder, "the embedder"));
    KEEL_ASSIGN(const keel_embed_options given, read_struct(options));
    KEEL_ASSIGN(const auto first, views_of(&query, 1));
    KEEL_ASSIGN(const auto views, views_of(documents, count));
    if (count > 0) KEEL_TRY(need(scores, "scores"));
    KEEL_ASSIGN(const Embeddings result,
                embedder->embedder.rerank(first.front(), views, embed_options_of(given),
                                          progress_of(&given.progress)));
    std::ranges::copy(result.values, scores);
    return {};
  });
}

keel_status keel_embedder_free(keel_embedder* embedder) { return destroy(embedder, "the embedder"); }
