// Embedders, for keel._model to wrap.

#include "keel/engine/embedder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "shared_array.h"

namespace keel::python {
namespace {

Result<SharedArray> to_array(const Result<Embeddings>& embeddings) {
  KEEL_TRY(embeddings.status());
  KEEL_ASSIGN(const Device cpu, default_cpu());
  const Shape shape = {static_cast<std::int64_t>(embeddings->size()),
                       static_cast<std::int64_t>(embeddings->dimensions)};
  KEEL_ASSIGN(SharedArray rows, SharedArray::zeros(cpu, {DType::kF32, shape}));
  std::memcpy(rows.memory.mutable_data(), embeddings->values.data(),
              embeddings->values.size() * sizeof(float));
  return rows;
}

}  // namespace

void bind_embedder(nb::module_& module) {
  using Texts = std::vector<std::string>;
  nb::class_<EmbedOptions>(module, "EmbedOptions")
      .def(nb::init<bool, std::int32_t, std::optional<bool>, std::optional<std::string>>(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<Embedder>(module, "Embedder")
      .def_static("create",
                  [](const Model& model, std::int32_t length, int pooling, const nb::object& observer) {
                    EmbedderOptions options{.length = length};
                    if (pooling != 0) options.pooling = static_cast<Pooling>(pooling);
                    return interruptibly(observer, [&](const auto& progress) {
                      return Embedder::create(model, options, progress);
                    });
                  })
      .def("embed",
           [](const Embedder& self, const Texts& texts, const EmbedOptions& options,
              const nb::object& observer) {
             const std::vector<std::string_view> views(texts.begin(), texts.end());
             return interruptibly(observer, [&](const auto& progress) {
               return to_array(self.embed(views, options, progress));
             });
           })
      .def("rerank", [](const Embedder& self, const std::string& query, const Texts& documents,
                        const EmbedOptions& options, const nb::object& observer) {
        const std::vector<std::string_view> views(documents.begin(), documents.end());
        return interruptibly(
                   observer,
                   [&](const auto& progress) { return self.rerank(query, views, options, progress); })
            .values;
      });
}

}  // namespace keel::python
