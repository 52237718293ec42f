#pragma once

#include <map>
#include <string>

#include "formats/model_file.h"
#include "models/spec.h"

namespace keel::models {

/// A change to one matrix [out, in], which adds B A x to its product with x.
struct LowRank {
  /// [rank, in], with a first axis for experts. For the token embedding it is [vocabulary, rank].
  formats::TensorInfo a;
  formats::TensorInfo b;  ///< [out, rank], with a first axis for experts. It includes alpha / rank.
};

/// A LoRA adapter. The model's own weights stay as they are.
struct Adapter {
  /// Opens a GGUF adapter or a PEFT folder. ModelBuilder checks the shapes against the model.
  static Result<Adapter> open(const std::string& path, const ModelSpec& model);
  /// Fails if the adapter was trained with other embeddings than this file has, as after new tokens were
  /// added.
  Status check_copies(const formats::ModelFile& file) const;

  std::string path;
  std::vector<MappedFile> files;
  std::map<std::string, LowRank, std::less<>>
      changes;                              ///< By the name of the matrix, such as "output.weight".
  float scale = 1;                          ///< For a request that chooses none.
  std::vector<formats::TensorInfo> copies;  ///< Of the embedding and the output matrix, which PEFT may save.
};

}  // namespace keel::models
